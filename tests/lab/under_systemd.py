"""Runs as a service of a real systemd, with tapwitness installed. Prints "ok NAME" at each step."""
import contextlib
import fcntl
import json
import os
import pathlib
import struct
import subprocess

import authority
import battery
import sandbox
from battery import FORGE, POLICY, WEB
from network import GUEST_MAC, Tap, sh, wait_until
from packets import ip, tcp
from product import Process
from receiver import Receiver

ALLOWED, DENIED = ip(WEB, tcp(443)), ip(FORGE, tcp(22))
STATE = pathlib.Path("/var/lib/tapwitness")
HOOK = "/usr/local/share/tapwitness/hooks/proxmox"


def ok(name):
    print("ok", name, flush=True)


def write(path, text):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_text(text)


def attempt(*argv):
    return subprocess.run(argv, capture_output=True, text=True, timeout=60)


def status(name="830"):
    runs = json.loads(attempt("tapwitness", "status", name, "--json").stdout)["runs"]
    return runs[0] if runs else {}


def unit_of(pid):
    return pathlib.Path(f"/proc/{pid}/cgroup").read_text().strip().rsplit("/", 1)[1]


def show(unit, key):
    return sh("systemctl", "show", "--value", "-p", key, unit).strip()


def wait_for_watch(unit):
    """A path unit sees no change until the service that it started has ended."""
    wait_until(lambda: show(unit, "SubState") == "waiting", f"{unit} to watch")


def jobs():
    def states():
        listing = json.loads(sh("tapwitness", "job", "list", "--json"))
        return [job["state"] for job in listing["jobs"]]

    def request(text):
        name = sandbox.sha256(text.encode())
        write(f"/etc/samples/{name}", text)
        write(STATE / f"queue/box/{name}.request", "")

    pathlib.Path("/etc/golden.img").write_bytes(sandbox.boot_sector(powers_off=False))
    write("/etc/tapwitness/isolated.policy", "")
    with contextlib.closing(Receiver(pathlib.Path("/etc"))) as receiver:
        profile = (f"{receiver.section}[job box]\nring_size = 4MiB\nmin_free = 0\nbridge = br0\n"
                   "accel = tcg\nmemory = 64MiB\nimage = /etc/golden.img\nsamples = /etc/samples\n"
                   f"image_sha256 = {sandbox.sha256(pathlib.Path('/etc/golden.img'))}\n"
                   "policy = isolated.policy\nip = 198.18.0.2\n")
        write("/etc/tapwitness/tapwitness.conf", f"{profile}timeout = 1s\n")
        sh("systemctl", "start", "tapwitness-job@box.path")
        request("first")
        wait_until(lambda: "box" in [notice["name"] for notice in receiver.accepted], seconds=60)
        assert receiver.accepted[-1]["job"]["outcome"] == "deadline", receiver.accepted
        write(STATE / "queue/box/odd", "")
        wait_until(lambda: states() == ["failed", "refused"])
        wait_for_watch("tapwitness-job@box.path")

        # What came unseen is found too, and what the worker sets aside does not start it again.
        sh("systemctl", "stop", "tapwitness-job@box.path")
        write(STATE / "queue/box/folder/file", "")
        sh("systemctl", "start", "tapwitness-job@box.path")
        wait_until(lambda: states() == ["failed", "refused", "refused"], "the folder's refusal")
        wait_for_watch("tapwitness-job@box.path")
        assert [path.name[:9] for path in STATE.glob("queue/box/*")] == [".refused-"]
        wait_until(lambda: show("tapwitness-job@box.service", "ActiveState") == "inactive")
        ok("a job by its path unit")

        write("/etc/tapwitness/tapwitness.conf", profile)
        request("second")
        wait_until(lambda: "qemu-system" in attempt("systemctl", "status",
                                                    "tapwitness-job@box.service").stdout)
        sh("systemctl", "kill", "--signal=KILL", "tapwitness-job@box.service")
        wait_until(lambda: not list(STATE.glob("jobs/run/*")))
        assert "twj" not in sh("ip", "link") and not status("box")
        ok("a job killed with its unit")

        sh("systemctl", "stop", "tapwitness-job@box.path", "tapwitness-job@box.service")
        sh("systemctl", "start", "tapwitness-notify.path")
        sh("tapwitness", "record", "--name", "told", "--ring-size", "4MiB", "--min-free", "0",
           "--interface", "tap2", "--", "true")
        wait_until(lambda: [notice["name"] for notice in receiver.accepted][-2:] == ["box", "told"]
                   and receiver.accepted[-2]["job"]["outcome"] == "interrupted", seconds=60)
        ok("posted by its path unit")

        run = subprocess.Popen(["tapwitness", "job", "run", "box", "/etc/golden.img"])
        wait_until(lambda: status("box"))
        run.kill()
        run.wait()
        sh("systemctl", "start", "tapwitness-cleanup.service")
        assert "twj" not in sh("ip", "link") and not list(STATE.glob("jobs/run/*"))
        ok("a job recovered by the cleanup unit")


def records():
    def stored(suffix):
        return list(STATE.glob(f"receipts/found/*.{suffix}"))

    with contextlib.closing(authority.Authority(pathlib.Path("/etc/tsa"))) as tsa:
        write("/etc/tapwitness/tapwitness.conf",
              pathlib.Path("/out/s3.conf").read_text() + tsa.section)
        assert "enable --now tapwitness-index.path" in attempt("tapwitness", "doctor").stdout
        sh("systemctl", "start", "tapwitness-index.path")
        sh("tapwitness", "record", "--name", "found", "--interface", "tap2", "--", "true")
        wait_until(lambda: list(STATE.glob("index/*/found_*.zst")))
        wait_until(lambda: attempt("systemctl", "start", "tapwitness-upload.service")
                   and stored("index") and "existed before" in sh("tapwitness", "verify", "found"))
        sh("systemctl", "stop", "tapwitness-index.path")
        wait_until(lambda: show("tapwitness-index.service", "ActiveState") == "inactive")
        sh("systemctl", "start", "tapwitness-upload.service")
    assert "tapwitness" not in sh("systemctl", "--failed")
    assert json.loads(sh("tapwitness", "audit", "--json"))["local"]["runs"]["expired"] == 5
    ok("indexed and stamped by their units")


def main():
    write("/etc/pve/qemu-server/830.conf", f"net0: virtio={GUEST_MAC},bridge=br0\n")
    write("/etc/tapwitness/tapwitness.conf", "[record]\nring_size = 4MiB\n[guest 830]\n"
          "policy = vm.policy\non_sealed = ln -s -t /etc/picked\n")
    os.mkdir("/etc/picked")
    wire = battery.Wire()

    write("/etc/tapwitness/vm.policy", "[egress]\nmode = open\n")
    refusal = attempt(HOOK, "830", "pre-start")
    assert refusal.returncode == 2 and "vm.policy:2: " in refusal.stderr, refusal
    assert not list(STATE.glob("run/*"))
    ok("veto")

    write("/etc/tapwitness/vm.policy", POLICY)
    sh("systemd-run", "--unit=pvedaemon", "-p", "Type=oneshot", "-p", "RemainAfterExit=yes",
       HOOK, "830", "pre-start")
    first = status()
    unit = unit_of(first["pid"])
    assert unit.startswith("tapwitness-830-")
    assert first["capture"] == "inline", first["capture_reason"]
    assert {"pve-guests.service", "pve-ha-lrm.service"} <= set(show(unit, "Before").split())
    assert Process(first["recorder_pid"]).status()["Gid"].split()[0] == sh("id", "-g",
                                                                           "tapwitness").strip()
    wire.plug(Tap("tap830i0"))
    wait_until(lambda: wire.passes(ALLOWED))
    sh("systemctl", "stop", "pvedaemon")
    sh("systemctl", "daemon-reload")
    assert status()["pid"] == first["pid"] and wire.passes(ALLOWED)
    wait_until(lambda: "830 is armed" in sh("journalctl", "-u", unit))
    ok("own unit")

    sh("tapwitness", "label", "830", "job=7")
    Process(first["pid"]).kill()
    wait_until(lambda: status().get("pid") not in (None, first["pid"]))
    assert wire.passes(ALLOWED) and not wire.passes(DENIED) and status()["labels"] == {"job": "7"}
    sh("tapwitness", "firewall", "verify", "830")
    ok("restart")

    assert "enable --now tapwitness-cleanup.timer" in attempt("tapwitness", "doctor").stdout
    sh("systemctl", "enable", "--runtime", "--now", "tapwitness-upload.path",
       "tapwitness-upload.timer", "tapwitness-cleanup.timer")
    assert "tapwitness-cleanup.timer is enabled" in attempt("tapwitness", "doctor").stdout
    wire.tap.close()
    sh(HOOK, "830", "post-stop")
    bundles = sorted(STATE.glob("evidence/830/2*"))
    assert [json.loads(sh("tapwitness", "verify", path, "--json"))["completeness"]
            for path in bundles] == ["gaps", "complete"]
    wait_until(lambda: len(os.listdir("/etc/picked")) == 2)
    wait_until(lambda: show(unit, "LoadState") == "not-found")
    assert sh("nft", "list", "ruleset") == "" and not list(STATE.glob("run/*"))
    wait_until(lambda: "tapwitness-upload" in sh("journalctl", "-u", "tapwitness-upload.service"))
    ok("sealed")

    sh("unshare", "--net", "tapwitness", "start", "--name", "apart", "--interface", "tap0")
    assert unit_of(status("apart")["pid"]) == unit_of(os.getpid())
    Process(status("apart")["pid"]).kill()
    ok("detached in another namespace")

    tap = Tap("tap1")
    run = subprocess.Popen(["tapwitness", "record", "--name", "killed", "--interface", tap.name,
                            "--policy", "/etc/tapwitness/vm.policy"])
    wait_until(lambda: status("killed"))
    run.kill()
    run.wait()
    sh("systemctl", "start", "tapwitness-cleanup.service")
    assert "closed by tapwitness" in sh("ip", "link", "show", "tap1")
    assert "completeness  gaps" in sh("tapwitness", "verify", "apart")
    assert "tapwitness" not in sh("systemctl", "--failed")
    ok("cleanup")

    write("/etc/tapwitness/tapwitness.conf",
          pathlib.Path("/out/s3.conf").read_text() + "[retention]\nlocal = 0s\n")
    wait_for_watch("tapwitness-upload.path")
    tap = Tap("tap2")
    sh("tapwitness", "record", "--name", "last", "--interface", tap.name, "--", "true")
    wait_until(lambda: len(list(STATE.glob("receipts/*/*.json"))) == 5)
    sh("systemctl", "start", "tapwitness-cleanup.service")
    assert not list(STATE.glob("evidence/*/2*"))
    assert "tapwitness" not in sh("systemctl", "--failed")
    ok("stored and expired")
    records()

    write("/etc/tapwitness/tapwitness.conf", pathlib.Path("/out/s3.conf").read_text()
          + "[retention]\nsamples_remote = 1s\n")
    write("/run/systemd/system/tapwitness-cleanup.service.d/remote.conf",
          "[Service]\nExecStart=\nExecStart=/usr/local/sbin/tapwitness cleanup --remote\n"
          "RestrictAddressFamilies=AF_INET AF_INET6\nLoadCredential=aws_credentials:/out/aws\n")
    sh("systemctl", "daemon-reload")
    sh("systemctl", "start", "tapwitness-cleanup.service")
    assert '"place":"store"' in (STATE / "deletions.jsonl").read_text()
    os.remove("/run/systemd/system/tapwitness-cleanup.service.d/remote.conf")
    sh("systemctl", "daemon-reload")
    ok("expired in the store")

    write("/etc/tapwitness/tapwitness.conf", pathlib.Path("/out/s3.conf").read_text()
          + "[retention]\nlocal = 0s\n[evidence]\ngroup = tapwitness\n")
    sh("systemctl", "stop", "tapwitness-upload.path", "tapwitness-upload.timer")
    sh("mount", "-t", "tmpfs", "-o", "size=8m,mode=755", "small", STATE)
    sh("tapwitness", "record", "--name", "full", "--interface", tap.name, "--min-free", "0", "--",
       "true")
    attempt("cp", "/dev/zero", STATE / "junk")
    sh("systemctl", "start", "tapwitness-upload.service")
    assert not list(STATE.glob("evidence/*/2*"))
    assert json.loads(sh("tapwitness", "audit", "--json"))["local"]["pending"] == 1
    os.remove(STATE / "junk")
    sh("systemctl", "start", "tapwitness-index.service")
    assert '"deleted"' in (STATE / "ledger/ledger.jsonl").read_text()
    ok("freed a full disk")

    write("/etc/tapwitness/tapwitness.conf", "[record]\nring_size = 4MiB\nmin_free = 0\n")
    sh("umount", "--lazy", STATE)
    run = subprocess.Popen(["tapwitness", "record", "--name", "dead", "--interface", tap.name])
    wait_until(lambda: status("dead"))
    with open(STATE / "run/dead/lock") as lock:
        # As its recorder does, so that the salvage has to outlive the unit that began it.
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 2, 1, 0))
        run.kill()
        run.wait()
        sh("systemd-run", "-p", "Type=oneshot", "tapwitness", "start", "--name", "next",
           "--interface", tap.name)
        assert "tapwitness-salvage-" in sh("systemctl", "list-units", "--state=running")
    wait_until(lambda: "completeness  gaps" in attempt("tapwitness", "verify", "dead").stdout)
    sh("tapwitness", "stop", "next")
    ok("salvaged in a unit")
    jobs()


if __name__ == "__main__":
    main()
