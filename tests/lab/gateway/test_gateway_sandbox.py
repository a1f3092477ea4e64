"""What a gateway or a recorder can do once a guest has taken it over."""
import errno
import fcntl
import os
import signal
import re
import socket
import subprocess

import pytest

from battery import FORGE, RESOLVER, WEB
from controlled import policy
from network import sh, wait_until
from subverted import Killed, reaches, sends, subvert
from world import GATEWAY, OTHER_WEB

AT_FDCWD = -100


def user_of(process):
    return int(process.status()["Uid"].split()[0])


def ways_out(victim):
    """What neither helper may do, as system calls."""
    return [("kill", victim.pid, signal.SIGKILL), ("ptrace", 16, victim.pid, 0, 0),
            ("fcntl", 3, fcntl.F_SETOWN, victim.pid), ("execve", b"/bin/sh", 0, 0), ("fork",),
            ("unlink", b"/tmp/no-such-file"), ("setuid", 0), ("prctl", 1, 0),
            ("mmap", 0, 4096, 7, 0x22, -1, 0), ("socket", socket.AF_UNIX, socket.SOCK_STREAM, 0),
            ("socket", socket.AF_PACKET, socket.SOCK_RAW, 0),
            ("socket", socket.AF_NETLINK, socket.SOCK_RAW, 0)]


def test_every_helper_has_a_user_of_its_own(tw, lab):
    lab.start()
    lab.start(name="two", number=1)
    helpers = [lab.gateway(), lab.gateway("two"), tw.recorder(), tw.recorder("two")]
    assert len({0, *map(user_of, helpers)}) == 5
    for target in helpers[1:]:
        with pytest.raises(subprocess.CalledProcessError):
            subprocess.run(["sh", "-c", f"kill -0 {target.pid}"], user=user_of(helpers[0]),
                           check=True, capture_output=True)


# The sanitizers need some of these calls, and are allowed them.
@pytest.mark.once
def test_the_gateway_dies_of_what_it_may_not_do(tw, lab):
    guest = lab.start()
    victim = tw.recorder()
    log = tw.bundles()[0].path / "gateway.jsonl"
    assert guest.fetch("http://read.example/") == "hello"
    wait_until(lambda: b'"close"' in log.read_bytes())
    before = log.read_bytes()
    on_log = [("fcntl", fcntl.F_SETFL, 0), ("ftruncate", 0), ("lseek", 0, 0),
              ("pwrite64", b"x", 1, 0), ("pwritev2", 0, 0, 0, 0, 0x20), ("fallocate", 3, 0, 9)]
    on_lock = [("close",), ("dup2", 0)]
    sockets = [("socket", socket.AF_INET, socket.SOCK_STREAM, 262),
               ("socket", socket.AF_INET, socket.SOCK_SEQPACKET, 0),
               ("socket", socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)]
    for file, calls in [("gateway.jsonl", on_log), ("/lock", on_lock),
                        (None, ways_out(victim) + sockets)]:
        for name, *arguments in calls:
            wait_until(lambda: guest.fetch("http://read.example/") == "hello")
            with subvert(lab.gateway()) as gateway, pytest.raises(Killed):
                gateway.call(name, *([gateway.descriptor(file)] if file else []), *arguments)
    assert log.read_bytes().startswith(before) and not victim.ended()
    assert all("SIGSYS" in event["reason"] for event in tw.stop("gaps").events("gateway_died"))


def test_the_gateway_can_only_add_to_its_log(tw, lab):
    assert lab.start().fetch("http://read.example/") == "hello"
    log = tw.bundles()[0].path / "gateway.jsonl"
    wait_until(lambda: b'"close"' in log.read_bytes())
    before = log.read_bytes()
    with subvert(lab.gateway()) as gateway:
        fd = gateway.descriptor("gateway.jsonl")
        assert gateway.call("mmap", 0, 4096, 3, 1, fd, 0) == -errno.EACCES
        assert gateway.call("openat", AT_FDCWD, bytes(log), os.O_WRONLY) == -errno.EACCES
        assert gateway.call("write", fd, b"{}\n", 3) == 3
    assert log.read_bytes() == before + b"{}\n"


@pytest.mark.once
def test_the_recorder_dies_of_what_it_may_not_do(tw, make_tap):
    make_tap()
    tw.start(name="two", nic=make_tap("tap1").name)
    victim = tw.recorder("two")
    tw.start()
    with subvert(tw.recorder()) as recorder:
        key = bytes(tw.state / "keys/host.pub")
        assert recorder.call("openat", AT_FDCWD, key, os.O_RDONLY) == -errno.EACCES
    calls = [*ways_out(victim), ("socket", socket.AF_INET, socket.SOCK_DGRAM, 0)]
    for number, call in enumerate(calls):
        # Ten deaths in a row would end the run.
        if number == len(calls) // 2:
            tw.stop("gaps")
            tw.start()
        wait_until(lambda: tw.status()["recorder_pid"] and tw.recorder().status()["Seccomp"] == "2")
        deaths = tw.status()["recorder_restarts"]
        with subvert(tw.recorder()) as recorder, pytest.raises(Killed):
            recorder.call(*call)
        wait_until(lambda: tw.status()["recorder_restarts"] > deaths)
    assert not victim.ended()


def test_the_kernel_holds_the_gateway_to_the_policys_denials(tw, lab, cleanup):
    lab.internet.serve(8080)
    cleanup.enter_context(socket.create_server(("0.0.0.0", 80)))
    guest = lab.start(policy(egress=f"deny = tcp {OTHER_WEB}:1-100"))
    with subvert(lab.gateway()) as gateway:
        assert reaches(gateway, WEB, 80) and reaches(gateway, OTHER_WEB, 443)
        for host, port in [(FORGE, 80), (OTHER_WEB, 80), (WEB, 8080), ("127.0.0.1", 80),
                           ("192.168.101.2", 80), (GATEWAY, 80)]:
            socket.create_connection((host, port), 30).close()
            assert not reaches(gateway, host, port, 0.2), (host, port)
        assert sends(gateway, RESOLVER, 53)
        assert not sends(gateway, WEB, 53) and not sends(gateway, WEB, 443)
        # The socket for the guest's questions, which root made.
        assert not sends(gateway, FORGE, 53, fd=5) and not sends(gateway, guest.address, 9, fd=5)
    assert guest.dig("+short", "read.example") == f"{WEB}\n"
    sh("nft", "-c", "-f", "-", input=sh("nft", "list", "ruleset"))
    lab.reload(policy(egress=f"allow = tcp {FORGE}:80\ndeny = any {WEB}"))
    with subvert(lab.gateway()) as gateway:
        assert sends(gateway, guest.address, 9, fd=5)
        assert reaches(gateway, FORGE, 80) and not reaches(gateway, WEB, 80, 0.2)
    lab.reload("[egress]\nmode = isolated\n")
    with subvert(lab.gateway()) as gateway:
        assert not reaches(gateway, OTHER_WEB, 443, 0.2) and not sends(gateway, RESOLVER, 53)
    tw.stop()
    assert "gateway" not in sh("nft", "list", "ruleset")


def test_the_kernel_keeps_the_gateway_from_an_address_that_the_host_gains(tw, lab, cleanup):
    def sets():
        return set(re.findall(r"set gateway_to4_\S+", sh("nft", "list", "ruleset")))

    cleanup.enter_context(socket.create_server(("0.0.0.0", 80)))
    lab.start()
    before = sets()
    sh("ip", "address", "add", WEB, "dev", "lo")
    wait_until(lambda: tw.bundles()[0].events("host_prefixes_changed"))
    with subvert(lab.gateway()) as gateway:
        assert not reaches(gateway, WEB, 80, 0.2) and reaches(gateway, OTHER_WEB, 443)
    assert sets() > before and all("_host" in name for name in sets() - before)
    tw("firewall", "verify", "vm")
    sh("nft", "-c", "-f", "-", input=sh("nft", "list", "ruleset"))


def test_a_gateway_that_outlives_its_supervisor_is_still_held(tw, lab):
    lab.start()
    with subvert(lab.gateway()) as gateway:
        tw.supervisor().kill()
        assert reaches(gateway, WEB, 80) and not reaches(gateway, FORGE, 80, 0.2)
    tw.stop("gaps")


def test_the_hosts_own_resolver_is_the_default_and_stays_for_the_run(tw, lab, folder):
    """A gateway that is started again must not ask one that its rules do not know."""
    (folder / "resolv.conf").write_text(f"nameserver fe80::1%lo\nnameserver {RESOLVER}\n")
    (folder / "policy").write_text(policy().replace(f"upstream = {RESOLVER}\n", ""))
    lab.contain = lambda text, name, nic: tw(
        "start", "--name", name, "--interface", nic, "--policy", folder / "policy", prefix=[
            "unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc/resolv.conf; exec "$@"',
            str(folder / "resolv.conf")])
    guest = lab.start()
    tw.supervisor()
    (folder / "resolv.conf").write_text(f"nameserver {WEB}\n")
    lab.gateway().kill()
    assert guest.dig("+short", "read.example") == f"{WEB}\n"
