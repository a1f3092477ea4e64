"""What `make deb` delivers. Nothing is installed on the machine itself."""
import contextlib
import re
import shutil

import pytest

import network
import qemu
from network import sh
from packaged import TRIGGERS, Machine, Packaged, files_in


@pytest.fixture(autouse=True)
def host(cleanup):
    """A network namespace with no uplink."""
    cleanup.enter_context(cleanup.enter_context(contextlib.closing(network.Namespace())).entered())


def test_a_package_from_a_clone_records_a_guest_and_leaves_the_evidence(
        package, checkout, guest_image, folder, cleanup):
    package = shutil.copy(package, folder)
    sh("lintian", "--fail-on", "error", package)
    sh("dpkg-deb", "--control", package, folder / "control")
    scripts = [folder / "control" / name for name in ("postinst", "prerm", "postrm")]
    sh("shellcheck", "--severity=warning", *scripts)
    text = "".join(script.read_text() for script in scripts)
    assert set(re.findall(r"tapwitness-[\w*.-]+", text)) == TRIGGERS

    for name in ("vmlinuz", "initrd"):
        shutil.copy(guest_image / name, folder)
    argv = qemu.command(folder, folder, "ping -c 1 -W 10 198.51.100.1")
    (folder / "layers").mkdir()
    machine = cleanup.enter_context(
        contextlib.closing(Machine(folder / "layers", folder, checkout)))
    tw = cleanup.enter_context(contextlib.closing(Packaged(machine, folder)))
    machine("rm", "-rf", "/etc/tapwitness", "/var/lib/tapwitness")
    machine("dpkg", "--install", package)
    assert tw("--version").stdout.split()[1] == sh("dpkg-deb", "-f", package, "Version").strip()
    assert machine("stat", "-c", "%a %U", "/var/lib/tapwitness") == "755 root\n"
    assert machine("ls", "-A", "/etc/tapwitness") == ""
    assert "/etc/libvirt" not in machine("dpkg", "--listfiles", "tapwitness") + text
    assert machine("systemctl", "--root=/", "is-enabled", *TRIGGERS).split() == ["enabled"] * 7

    supervisor = tw.start("--serial", folder / "serial")
    group = machine("id", "-g", "tapwitness").strip()
    assert tw.recorder().status()["Gid"].split() == [group] * 4
    assert "0" not in tw.recorder().status()["Uid"].split()
    machine("dpkg", "--install", package)  # runs the scripts of an upgrade
    assert not supervisor.ended()
    machine(*argv)
    bundle = tw.stop()
    assert b"1 packets received" in bundle.serial() and bundle.nic["frames_from_guest"]
    tw("verify", "vm", "--require-complete")

    (machine.root / "etc/tapwitness/tapwitness.conf").write_text("[record]\n")
    kept = {name: path.read_bytes() for name, path in files_in(tw.state).items()}
    assert "keys/host.key" in kept
    for action in ("--remove", "--purge"):
        machine("dpkg", action, "tapwitness")
        assert not tw.program.exists()
        assert {name: path.read_bytes() for name, path in files_in(tw.state).items()} == kept
    assert machine("ls", "/etc/tapwitness") == "tapwitness.conf\n"
