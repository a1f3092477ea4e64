"""What the processes that talk to the store can do, and what their parent takes from them."""
import contextlib
import ctypes
import errno
import os
import pathlib
import re
import shutil
import signal
import subprocess

import pytest

import faults
import forge
import stores
import trespass
from network import sh, wait_until

SECCOMP = ctypes.CDLL("libseccomp.so.2")


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return trespass.build(tmp_path_factory.mktemp("trespass") / "trespass.so")


def workers(pid):
    return list(map(int, pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


@pytest.mark.once
def test_each_verb_can_do_only_its_own_work(tw, tap, minio, folder, library, cleanup):
    minio.configure(tw, "[retention]\nlocal = 1d\ndrop_segments = yes")
    tw("record", "--name", "vm", "--interface", "tap0", "--ring-size", "1MiB", "--", "true")
    tw.env.update(cleanup.enter_context(trespass.targets(folder, library)))
    for verb in trespass.ALLOWED:
        tw(*verb, cwd=folder, status=None)
        trespass.check(folder, verb)
    assert minio.has(tw.bundles()[0])
    assert tw.bundle(folder / "output").contents() == tw.bundles()[0].contents()


@pytest.mark.once
def test_the_attempts_succeed_without_a_sandbox(tw, folder, library, cleanup):
    forge.host_key(tw)
    env = cleanup.enter_context(trespass.targets(folder, library))
    for name in ("state/holds", "state/receipts", "output"):
        (folder / name).mkdir()
    subprocess.run(["curl", "-s", "--noproxy", "*", "http://127.0.0.1:1"],
                   env={**env, "AWS_SECRET_ACCESS_KEY": "x"}, capture_output=True)
    [(_, _, succeeded)] = trespass.outcomes(folder)
    assert succeeded == set(re.findall(r'note\("([a-z-]+)"', trespass.SOURCE.read_text()))


def hide_landlock():
    allow, no_such_call = 0x7fff0000, 0x50000 | errno.ENOSYS
    SECCOMP.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(SECCOMP.seccomp_init(allow))
    call = SECCOMP.seccomp_syscall_resolve_name(b"landlock_create_ruleset")
    assert SECCOMP.seccomp_rule_add(rules, no_such_call, call, 0) == 0
    assert SECCOMP.seccomp_load(rules) == 0


@pytest.mark.once
def test_without_landlock_the_process_with_the_network_is_held_as_well(tw, minio, folder, library,
                                                                       cleanup):
    bundle = forge.bundle(tw)
    tw.env.update(cleanup.enter_context(trespass.targets(folder, library)))
    tw("upload", "vm", preexec_fn=hide_landlock)
    succeeded = {role: done for role, _, done in trespass.outcomes(folder)}
    assert succeeded["connects"] == {"network"} and minio.has(bundle)
    assert "write-journal" in succeeded["asks"], "so Landlock was off"
    assert not succeeded["asks"] & {"network", "unix-socket", "program", "signal", "link", "mode"}


def test_the_worker_has_dns_and_the_systems_certificates(tw, minio, folder, cleanup):
    certificate = folder / "ca.pem", folder / "ca.key"
    sh("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test", "-addext",
       "subjectAltName=DNS:store.example", "-out", certificate[0], "-keyout", certificate[1])
    tls = cleanup.enter_context(contextlib.closing(faults.Proxy(minio.server.port, certificate)))
    resolver = subprocess.Popen(
        ["dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--no-resolv",
         "--user=root", "--listen-address=127.0.0.1", "--bind-interfaces", "--local=/example/",
         "--host-record=store.example,127.0.0.1"])
    cleanup.callback(resolver.wait)
    cleanup.callback(resolver.kill)
    wait_until(lambda: stores.listens(53))
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    minio.configure(tw, endpoint=f"https://store.example:{tls.server_port}")
    tw.env["no_proxy"] = "*"
    bundle = forge.bundle(tw)
    tw("upload", cwd=folder, prefix=["unshare", "--mount", "sh", "-ec", """
        mount --bind resolv.conf /etc/resolv.conf
        mount --bind ca.pem /etc/ssl/certs/ca-certificates.crt
        exec "$@" """, "-"])
    assert minio.has(bundle)


def test_the_folders_that_upload_makes_are_open_to_the_group(tw, minio):
    minio.configure(tw, "[evidence]\ngroup = daemon")
    forge.bundle(tw)
    tw("upload")
    assert {(path.group(), path.stat().st_mode & 0o777) for path in (
        tw.state / name for name in ("exports", "receipts", "holds"))} == {("daemon", 0o750)}


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", open(f"/proc/{pid}/maps").read()):
            memory.seek(int(start, 16))
            yield memory.read(int(end, 16) - int(start, 16))


@pytest.mark.once
@pytest.mark.parametrize("verb", ["cleanup --remote", "doctor --store"])
def test_no_trace_of_the_signing_key_is_in_their_memory(tw, tap, proxy, verb):
    supervisor = tw.start()
    key = tw.state / "keys/host.key"
    seed = subprocess.run(["openssl", "pkey", "-in", key, "-outform", "DER"], check=True,
                          capture_output=True).stdout[-32:]
    assert any(seed in part for part in memory_of(supervisor.pid)), "this search can find it"
    supervisor.kill()
    proxy.configure(timeout="5m")
    struck = proxy.once(lambda x: True, faults.Exchange.stall)
    child = tw.spawn(*verb.split())
    wait_until(lambda: struck)
    [worker] = workers(child.pid)
    for secret in (seed, key.read_text().splitlines()[1][-40:].encode()):
        assert not any(secret in part for pid in (child.pid, worker) for part in memory_of(pid))
    assert not any(stores.SECRET.encode() in part for part in memory_of(worker))


def test_files_that_only_root_may_read_still_serve(tw, minio, folder, cleanup):
    private = folder / "private"
    private.mkdir(0o700)
    certificate = private / "ca.pem", private / "ca.key"
    sh("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test", "-addext",
       "subjectAltName=DNS:localhost", "-out", certificate[0], "-keyout", certificate[1])
    certificate[0].write_bytes(b"# caf\xe9\r\n" + certificate[0].read_bytes())
    (private / "aws").write_text(f"[default]\naws_access_key_id = {stores.KEY_ID}\n"
                                 f"aws_secret_access_key = {stores.SECRET}\n")
    tls = cleanup.enter_context(contextlib.closing(faults.Proxy(minio.server.port, certificate)))
    minio.configure(tw, endpoint=f"https://localhost:{tls.server_port}", ca_file="private/ca.pem",
                    credentials_file="private/aws")
    bundle = forge.bundle(tw)
    tw.state.chmod(0o700)
    tw("upload", umask=0o077)
    assert (tw.state / f"receipts/{bundle.id}.json").stat().st_mode & 0o777 == 0o644
    (folder / "home").mkdir(0o700)
    os.chown(folder / "home", 4242, 4242)
    tw("fetch", "vm", "--output", folder / "home/case")
    tw("lifecycle", "apply")
    certificate[0].write_text("")
    assert "is empty" in tw("list", "--remote", status=1).stderr


def test_without_the_right_to_change_user_it_does_not_go_on_as_root(tw, minio):
    forge.bundle(tw)
    result = tw("upload", prefix=["setpriv", "--bounding-set=-setuid"], status=1)
    assert "CAP_SETUID" in result.stderr and not minio.keys()


def test_an_ordinary_user_can_still_read_the_store(tw, minio, folder):
    bundle = forge.bundle(tw)
    tw("upload")
    tw.program = shutil.copy(tw.program, folder)
    (folder / "home").mkdir()
    os.chown(folder / "home", 4242, 4242)
    user = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"]
    assert bundle.path.name in tw("list", "--remote", prefix=user).stdout
    tw("fetch", "vm", "--output", folder / "home/case", prefix=user)


@pytest.mark.parametrize("victim", ["worker", "verb"])
@pytest.mark.once
def test_neither_process_outlives_the_other_or_passes_for_a_success(tw, proxy, victim):
    bundle = forge.bundle(tw)
    proxy.configure(timeout="5m")
    struck = proxy.once(lambda x: x.path.endswith("SHA256SUMS"), faults.Exchange.stall)
    child = tw.spawn("upload", stderr=subprocess.PIPE)
    wait_until(lambda: struck)
    [step] = map(tw.process, workers(child.pid))
    [worker] = map(tw.process, workers(step.pid))
    if victim == "worker":
        worker.kill()
        assert child.wait(60) == 1 and b"talks to the store has failed" in child.stderr.read()
    else:
        worker.signal(signal.SIGSTOP)
        child.kill()
        assert step.ended(30) and worker.ended(30)
    assert not (tw.state / f"receipts/{bundle.id}.json").exists()
