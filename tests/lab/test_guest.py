"""A real Linux guest under QEMU."""
import re
import subprocess

import pytest

import product
import qemu
from network import sh

JOB = """
dmesg -n 1  # or the kernel may print into the middle of the count
ping -c 3 -i 0.2 -W 10 198.51.100.1
seq 1 3000
ip link set eth0 down
echo "sent=$(cat /sys/class/net/eth0/statistics/tx_packets)"
"""


# On a busy host a microvm prints before QEMU has accepted any client, unless QEMU waits for one.
@pytest.mark.parametrize("machine, wait", [("q35", "off"), ("microvm", "on")])
def test_a_guest_is_recorded_from_its_first_byte_and_frame(tw, guest_image, folder, machine, wait):
    argv = qemu.command(guest_image, folder, JOB, machine, wait=wait)
    bundle = tw.finish(tw.record("--serial", folder / "serial", "--timeout", "100s", "--", *argv))
    console = bundle.serial()
    assert b"Linux version" in console and b"3 packets received" in console
    assert b"".join(b"%d\r\n" % i for i in range(1, 3001)) in console
    # QEMU's own log repeats a byte when a client is slow, so only the start must match.
    assert console[:200] == (folder / "qemu-serial.log").read_bytes()[:200]
    sent = int(re.search(rb"sent=(\d+)", console)[1])
    rows = bundle.fields("frame.packet_flags_direction", "icmp.type")
    assert sum(int(row[0], 16) == 1 for row in rows) == sent == bundle.nic["frames_from_guest"]
    assert [(int(way, 16), kind) for way, kind in rows if kind] == [(1, "8"), (2, "0")] * 3
    assert bundle.manifest["command"]["exit_status"] == 0 and bundle.nic["offloads"]["tso"]
    tw("verify", "vm", "--require-complete")


@pytest.mark.once
def test_an_operator_can_use_the_guests_shell(tw, guest_image, folder):
    argv = qemu.command(guest_image, folder, "echo ready; sh")
    run = tw.record("--serial", folder / "serial", "--timeout", "100s", "--", *argv)
    tw.wait_for_serial(b"# ", seconds=90)
    tw.wait_for_serial(b"ready", seconds=90)
    typed = b"echo $((6 * 7))nd; exit\n"
    viewer = tw.spawn("console", "vm", "--interactive", stdin=subprocess.PIPE)
    assert b"42nd" in viewer.communicate(typed, timeout=90)[0]
    assert (tw.finish(run).path / "serial/0.input").read_bytes() == typed


@pytest.mark.once
def test_the_demo(build, checkout, folder):
    for name in ("tapwitness", "tapwitness-selfcheck", "guest"):
        (folder / name).symlink_to(build / name)
    out = sh(checkout / "scripts/demo", folder)
    assert "completeness  complete" in out and "the guest's own word: pass" in out
    ending = out.split("== What the sample did")[1]
    for words in ("needs a look", "downloaded a script", "look made up", "the mail server",
                  "198.51.100.77", "results/stage2", "policy        simulated"):
        assert words in ending
    bundle = product.Bundle(out.split("The bundle is ")[1].split()[0],
                            folder / "demo/keys/host.pub")
    assert ["stage.example"] in bundle.check().fields("http.host", where="http.request")
    assert "second stage" in (bundle.path / "results/stdout").read_text()
