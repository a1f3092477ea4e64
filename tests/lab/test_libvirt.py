"""The libvirt hook: under a real libvirtd with real guests, and alone for its corner cases."""
import re
import subprocess
import time

import pytest

import leasing
import network
from libvirtd import Libvirt, domain
from network import GUEST_MAC, OTHER_MAC, sh, wait_until

PING = "for a in 1 3; do ping -c 1 -W 2 198.51.100.$a >/dev/null; echo ping $a: $?; done\n"


@pytest.fixture
def libvirt(tw, guest_image, folder, cleanup):
    network.ip("link add br0 up type bridge", "address add 198.51.100.1/24 dev br0",
               "address add 198.51.100.3/24 dev br0")
    (folder / "policy").write_text("[egress]\nrouter = 198.51.100.3\nallow = icmp 198.51.100.1\n")
    tw.config.write_text("[record]\nring_size = 4MiB\n[guest sand*]\npolicy = policy\n"
                         "ip = 198.51.100.2\n[guest vetoed]\npolicy = missing.policy\n")
    daemon = Libvirt(tw, guest_image)
    cleanup.callback(daemon.close)
    return daemon


@pytest.mark.once
def test_real_guests_under_a_real_libvirtd(tw, libvirt):
    libvirt.define("sandbox", PING + "echo waiting; sleep 600")
    libvirt.define("sand box 2", "ip link set eth0 down; seq 3; poweroff -f", OTHER_MAC,
                   "<serial type='pty'/>")
    libvirt.define("vetoed", "")
    libvirt.define("other", "sleep 600", "52:54:00:00:00:01")

    assert "missing.policy" in libvirt.virsh("start", "vetoed", ok=False)
    libvirt.virsh("start", "sandbox")
    tw.wait_for_serial(b"waiting", name="sandbox", seconds=100)
    libvirt.virsh("start", "sand box 2")
    runs = tw.json("status")["runs"]
    assert sorted(run["guest"]["name"] for run in runs) == ["sand box 2", "sandbox"]

    # The second guest powers itself off.
    wait_until(lambda: len(tw.json("status")["runs"]) == 1, seconds=100)
    [second] = tw.bundles("sand_box_2-*")
    assert b"1\r\n2\r\n3\r\n" in second.serial() and second.manifest["serial"][0]["kind"] == "pty"
    assert second.causes() <= {"serial_late"} and second.nic["mac"] == OTHER_MAC

    libvirt.virsh("start", "other")
    good = tw.config.read_text()
    tw.config.write_text("[broken")
    libvirt.restart()
    assert "running" in libvirt.virsh("domstate", "sandbox")
    assert "running" in libvirt.virsh("domstate", "other")
    assert tw.status("sandbox")["policy"]["network_open"]
    network.ip(f"link del {tw.status('sandbox')['interfaces'][0]['name']}")
    time.sleep(3)  # Past the grace: a guest with no NIC left is still running.
    assert tw.status("sandbox")["state"] == "recording"
    libvirt.virsh("destroy", "sandbox")
    assert "mended" in libvirt.virsh("start", "sandbox", ok=False)
    tw.config.write_text(good)

    [first] = tw.bundles("sandbox")
    console = first.check().serial()
    assert console.count(b"Linux version") == 1 and b"ping 1: 0" in console
    assert b"ping 3: 1" in console and not first.manifest["serial"][0]["connected_late"]
    assert first.nic["name"].startswith("vnet") and first.nic["frames_foreign_mac"] == 0
    assert sorted(path.name[:5] for path in (tw.state / "evidence").iterdir()) == ["sand_", "sandb"]
    assert sh("nft", "list", "ruleset") == "" and not list((tw.state / "run").iterdir())


@pytest.mark.once
def test_the_manuals_example_gives_a_guest_its_address(tw, libvirt, checkout, serve_dhcp):
    network.ip("address flush dev br0", "address add 192.168.122.1/24 dev br0")
    serve_dhcp("192.168.122.57")
    manual = (checkout / "docs/libvirt.md").read_text()
    libvirt.define("sandbox-1", f"cat >/bound <<'END'\n{leasing.CLIENT_SCRIPT}END\n"
                   "chmod +x /bound\nudhcpc -fnq -T1 -t20 -i eth0 -s /bound\nip -4 address\n"
                   "ping -c 1 -W 1 192.168.122.1\necho waiting; sleep 600")
    tw(*re.search(r"(?m)^tapwitness (init .*)", manual)[1].split(), prefix=libvirt.inside,
       status=None)
    shared_section = re.search(r"```ini\n(.*?)```", manual, re.S)[1]
    assert tw.config.read_text().endswith(shared_section.replace("*", "1"))
    tw.config.write_text(f"[record]\nring_size = 4MiB\n{shared_section}")
    libvirt.virsh("start", "sandbox-1")
    tw.wait_for_serial(b"waiting", name="sandbox-1", seconds=100)
    libvirt.virsh("destroy", "sandbox-1")
    [bundle] = tw.bundles("sandbox-1")
    assert b"inet 192.168.122.57/24" in bundle.check().serial()
    assert bundle.nic["dhcp_address"] == "192.168.122.57"
    assert bundle.fields("ip.src", where="icmp.type == 8") == [["192.168.122.57"]]
    assert tw.json("report", bundle.path)["verdict"] == "no red flags"


NIC = (f"<interface type='network'><mac address='{GUEST_MAC}'/><target dev='vnet7'/>"
       "<filterref filter='f'><parameter name='IP' value='192.168.101.83'/></filterref>"
       "</interface>")


def hook(tw, operation, xml, name="vm", status=0):
    result = tw("hook", "libvirt", name, operation, "begin", "-", input=xml, status=status)
    assert result.stdout == ""
    return result.stderr


def test_the_definition_channels_and_consoles(tw, make_tap, folder):
    make_tap("vnet7")
    tw.config.write_text("[guest vm]\n")
    xml = domain("vm", NIC + f"""
        <disk type='file'><target dev='vda'/></disk>
        <serial type='pty'><log file='{folder}/a&amp;b.log'/></serial>
        <console type='pty'><log file='{folder}/a&amp;b.log'/><target type='serial'/></console>
        <graphics type='vnc' passwd='hunter2'/><vsock/><filesystem/>
        <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
        <serial type='tcp'/><disk><source query='sig=hunter2'/></disk>""",
                 "<cmdline>password=a&amp;\nhunter2</cmdline>").replace(
        "<os>", "<metadata><a:b xmlns:a='x' token='hunter2'><a:c>hunter2</a:c></a:b></metadata>"
        "<sysinfo><entry name='opt/pw'>a&amp;hunter2</entry></sysinfo><os>")
    assert "isolated" in hook(tw, "start", xml)
    tw.supervisor()
    hook(tw, "start", xml)
    (folder / "a&b.log").write_text("booted")
    hook(tw, "started", xml)
    hook(tw, "release", xml)
    [bundle] = tw.bundles()
    assert bundle.check().serial() == b"booted" and len(bundle.manifest["serial"]) == 1
    assert (bundle.nic["name"], bundle.nic["ips"]) == ("vnet7", ["192.168.101.83"])
    assert [channel["kind"] for channel in bundle.manifest["guest"]["channels"]] == [
        "vsock", "shared_folder", "guest_agent", "unrecorded_console"]
    saved = sh("python3", "-c", "import sys, xml.etree.ElementTree as x; "
               "print(x.parse(sys.argv[1]).find('devices/graphics').get('passwd'))",
               bundle.path / "guest.xml")
    assert saved == "(removed)\n" and "hunter2" not in (bundle.path / "guest.xml").read_text()


def test_only_start_can_fail_and_nothing_is_printed(tw):
    tw.config.write_text("[guest vm]\n")
    for xml, words in [("", "XML"), ("<domain>", "line 1"), ("<a/>", "<domain>"),
                       ("<!DOCTYPE d [<!ENTITY e 'x'>]><domain/>", "DOCTYPE"),
                       ("<a>" * 100, "nested"),
                       (domain("vm", "<interface type='user'/>"), "never have a tap")]:
        assert words in hook(tw, "start", xml, status=1)
    for name in ("other", "--help", "../x"):
        assert hook(tw, "start", "nonsense", name) == ""
    tw.config.write_text("[broken")
    for operation in ("prepare", "started", "reconnect", "migrate", "restore", "attach", "stopped",
                      "release", "something-new"):
        hook(tw, operation, "nonsense")
    assert not tw.state.exists()


def test_the_shipped_hook_kills_no_guest_when_the_program_is_gone(checkout, folder):
    shim = (checkout / "units/hooks/libvirt").read_text().replace("/usr/sbin/", "/no/such/")
    for operation, status in [("start", 127), ("started", 0), ("reconnect", 0)]:
        assert subprocess.run(["sh", "-c", shim, "hook", "vm", operation, "begin", "-"],
                              capture_output=True).returncode == status


def test_a_macvtap_needs_policy_none(tw, make_tap):
    make_tap()
    network.ip("link add link tap0 name macvtap3 type macvtap")
    xml = domain("vm", f"<interface type='direct'><mac address='{GUEST_MAC}'/>"
                       "<target dev='macvtap3'/></interface>")
    tw.config.write_text("[guest vm]\n")
    assert "not contained" in hook(tw, "start", xml, status=2)
    tw.config.write_text("[guest vm]\npolicy = none\n")
    hook(tw, "start", xml)  # Returns though the link is still down.
    tw.supervisor()
    network.ip("link set macvtap3 up")
    hook(tw, "stopped", xml)
    assert tw.bundles()[0].check().manifest["containment"] == "observe_only"
