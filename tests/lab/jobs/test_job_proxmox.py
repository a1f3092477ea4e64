"""Jobs on Proxmox, with a stand-in for qm. Nothing here has met a real node."""
import json
import pathlib
import shutil

import pytest

import proxmox
from network import wait_until
from sandbox import boot_sector, sha256
from verdicts import reasons

VM = """agent: 1
hookscript: local:snippets/tapwitness
net0: virtio=BC:24:11:00:0{0}:{1},bridge=br0
scsi0: local:vm-{0}{1}-disk-0,size=32G
"""


class Node(proxmox.Node):
    def __init__(self, box):
        super().__init__(box.tw)
        self.folder = box.folder
        for name in ("qm", "pvesm"):
            shutil.copy(pathlib.Path(__file__).with_name("stand-in-qm"), self.folder / "bin" / name)
        for name, text in (("hook", f'exec {" ".join(box.tw.argv())} hook proxmox "$@"'),
                           ("ifup", 'ip link set "$1" up master br0')):
            (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
            (self.folder / name).chmod(0o755)
        for vmid in ("830", "831"):
            self.define(vmid)
        box.configure("[proxmox]\nconfig_dir = pve\nrun_dir = qemu-server\nlock_dir = qemu-server\n"
                      "[guest 8*]\nlabel = by=hook\n", hypervisor="proxmox", guests="830 831",
                      snapshot="clean", image=None, bridge=None, accel=None, memory=None)

    def define(self, vmid, live="", snapshot=""):
        vm = VM.format(vmid[0], vmid[1:])
        self.file(vmid).write_text(f"{vm}{live}\n[clean]\n{vm}{snapshot}snaptime: 1\n")

    def file(self, vmid):
        return self.root / f"qemu-server/{vmid}.conf"

    def calls(self):
        path = self.folder / "calls"
        lines = path.read_text().splitlines() if path.exists() else []
        return [" ".join(json.loads(line)[:2]) for line in lines]

    def assert_rolled_back(self, vmid="830"):
        assert self.calls()[-1] == f"rollback {vmid}" and "tapwitness-sample" not in self.file(
            vmid).read_text() and "lock" not in self.file(vmid).read_text()
        assert not list(self.run_dir.glob("*.pid"))


@pytest.fixture
def node(real, cleanup):
    node = Node(real)
    cleanup.callback(lambda: [real.tw.process(int(path.read_text())).kill()
                              for path in node.run_dir.glob("*.pid")])
    return node


@pytest.mark.once
def test_a_linux_guest_is_rolled_back_before_and_after(tw, real, node, guest_image):
    real.use_linux(guest_image)
    real.configure(kernel=None, initrd=None, cmdline=None, memory=None)
    node.define("830", snapshot=f"args: -kernel {guest_image}/vmlinuz -initrd {guest_image}/initrd "
                "-append 'console=ttyS0 panic=-1 no_timer_check'\n")
    summary, bundle = real.run("#!/bin/sh\nwget -qO- http://198.51.100.77/ && echo fetched")
    assert node.calls() == ["rollback 830", "set 830", "start 830", "rollback 830"]
    node.assert_rolled_back()
    assert b"fetched" in (bundle.check().path / "results/stdout").read_bytes()
    assert [row["kind"] for row in summary["findings"]] == ["bare_address"]
    assert "guest_agent" not in json.dumps(bundle.manifest) and summary["labels"] == {}
    assert sha256(real.folder / "vm-830-disk-0") == sha256(real.image)
    assert len(tw.bundles("*")) == 1


def test_the_first_idle_guest_is_taken(tw, real, node):
    node.define("830", live="lock: backup\n")
    summary, bundle = real.run(status=None)
    assert (summary["name"], bundle.nic["ips"]) == ("831", ["198.18.0.3"])
    assert summary["job"]["outcome"] == "silent"
    node.assert_rolled_back("831")

    node.define("830")
    node.launch(["sleep", "600"])
    node.define("831", live="lock: backup\n")
    calls = node.calls()
    assert "no guest of box is idle" in tw("job", "run", "box", real.image, status=4).stderr
    assert node.calls() == calls


def test_the_deadline_stops_the_vm(real, node):
    real.use_image(boot_sector(powers_off=False))
    real.configure(timeout="2s")
    assert real.run(status=3)[0]["job"]["outcome"] == "deadline"
    assert node.calls()[-2] == "stop 830"
    node.assert_rolled_back()


@pytest.mark.parametrize("spoil, words", [
    (lambda box, node: box.image.write_bytes(bytes(512)), "is not the one in image_sha256"),
    (lambda box, node: (box.folder / "fail-start").touch(), "no space left on the storage"),
    (lambda box, node: box.configure(snapshot="other"), "830 has no snapshot 'other'"),
    (lambda box, node: node.define("830", snapshot="vmstate: local:state\n"), "has RAM"),
    (lambda box, node: node.define("830", snapshot="virtiofs0: share\n"), "shares a folder"),
], ids=["image", "start", "snapshot", "ram", "folder"])
def test_a_failed_attempt_is_sealed(real, node, spoil, words):
    spoil(real, node)
    summary, _ = real.run(status=1)
    assert summary["verdict"] == "not analysed" and words in reasons(summary)
    if node.calls():
        node.assert_rolled_back()


def test_a_vm_that_cannot_be_rolled_back_gets_no_job_until_it_is(tw, real, node):
    real.configure(guests="830")
    (real.folder / "fail-rollback").touch()
    sample = real.sample("")
    assert "not cleared away" in tw("job", "run", "box", sample, status=1).stderr
    tw("job", "run", "box", sample, status=4)
    assert "start 830" not in node.calls() and len(node.bundles()) == 1
    (real.folder / "fail-rollback").unlink()
    tw("job", "recover")
    node.assert_rolled_back()
    real.assert_nothing_is_left()


@pytest.mark.parametrize("verb", ["rollback", "start", None])
def test_a_job_that_is_killed_leaves_no_vm(tw, real, node, verb):
    real.use_image(boot_sector(powers_off=False))
    hold = real.folder / f"hold-{verb}"
    hold.touch()
    run = real.spawn("")
    wait_until(lambda: f"{verb} 830" in node.calls() or (node.run_dir / "830.pid").exists())
    run.kill()
    run.wait()
    # Its hook would otherwise start the sample under whatever its [guest] section says.
    assert "job recover" in node.hook("pre-start", status=1)
    recovery = tw.spawn("job", "recover")
    hold.unlink()
    assert recovery.wait(60) == 0
    node.assert_rolled_back()
    real.assert_nothing_is_left()
    [bundle] = node.bundles()
    assert bundle.manifest["job"]["outcome"] == "interrupted"
