"""NICs that are added to a running libvirt guest."""
import subprocess

import pytest

import network
from battery import POLICY
from libvirtd import domain
from network import GUEST_MAC, OTHER_MAC, sh, wait_until
from packets import GUEST
from recorded import allowed, numbers
from test_libvirt import PING, libvirt  # noqa: F401

THIRD_MAC = "52:54:00:00:00:77"
NETWORK = ("<network><name>lab</name><forward mode='bridge'/><bridge name='br0'/></network>")
PORTS = "<controller type='pci' model='pcie-root-port'/>" * 5
# Tries each new NIC at once, with a pinhole at .1 and none at .3, and then takes it down again.
JOB = """ip link set eth0 down; echo waiting
while :; do
    for nic in /sys/class/net/eth[1-9]; do
        [ -e $nic ] && index=$(cat $nic/ifindex) && [ ! -e /tmp/$index ] || continue
        touch /tmp/$index; nic=${nic##*/}
        ip link set $nic up; ip addr add 198.51.100.9/24 dev $nic; sleep 1
        result=
        for a in 1 3; do ping -c 1 -W 2 -I $nic 198.51.100.$a >/dev/null; result="$result $?"; done
        ip addr flush $nic; ip link set $nic down
        echo "try $(ls /tmp | wc -l):$result"
    done
    sleep 0.1
done
"""


def attach(daemon, kind, mac, ok=True):
    source = {"network": "<source network='lab'/>", "bridge": "<source bridge='br0'/>", "user": ""}
    (daemon.folder / "nic").write_text(
        f"<interface type='{kind}'>{source[kind]}<mac address='{mac}'/><model type='virtio'/>"
        "<rom enabled='no'/></interface>")
    return daemon.virsh("attach-device", "sandbox", daemon.folder / "nic", ok=ok)


@pytest.fixture
def running(tw, libvirt, folder):  # noqa: F811
    """A guest whose section has an address for the NIC with OTHER_MAC."""
    tw.config.write_text("[record]\nring_size = 4MiB\n[guest sandbox]\npolicy = policy\n"
                         f"ip = 198.51.100.2\ninterface = any,mac={OTHER_MAC},ip=198.51.100.9\n")
    (folder / "network").write_text(NETWORK)
    libvirt.virsh("net-create", folder / "network")
    libvirt.define("sandbox", JOB, more="<controller type='pci' model='pcie-root'/>" + PORTS)
    libvirt.virsh("start", "sandbox")
    tw.wait_for_serial(b"waiting", name="sandbox", seconds=100)
    return libvirt


def tried(tw, number):
    start = f"try {number}:".encode()
    wait_until(lambda: b"\n" in tw.bundles("sandbox")[0].serial().partition(start)[2], seconds=100)
    return tw.bundles("sandbox")[0].serial().partition(start)[2].split(b"\n")[0].split()


@pytest.mark.once
def test_a_nic_on_a_network_is_contained_and_recorded(tw, running):
    # So it looks once the host's clock has been set forward.
    sh(*running.inside, "touch", "-d", "-1 hour", "/run/libvirt/qemu/sandbox.pid")
    attach(running, "network", OTHER_MAC)
    assert tried(tw, 1) == [b"0", b"1"]
    running.virsh("detach-interface", "sandbox", "bridge", "--mac", OTHER_MAC)
    tw.wait_for_link("gone", "sandbox", nic=1)
    attach(running, "network", OTHER_MAC)
    assert tried(tw, 2) == [b"0", b"1"]
    running.restart()
    tw("firewall", "verify", "sandbox")

    bundle = tw.stop(name="sandbox")
    nics = bundle.manifest["interfaces"]
    assert [(nic["mac"], nic["ips"]) for nic in nics] == [
        (GUEST_MAC, ["198.51.100.2"]), *[(OTHER_MAC, ["198.51.100.9"])] * 2]
    assert bundle.manifest["capture"] == "inline"
    for nic in nics[1:]:
        assert bundle.fields("ip.dst", series=nic["series"], where="icmp.type == 8") == [
            ["198.51.100.1"], ["198.51.100.3"]]
    counters = tw.json("report", "sandbox")["counters"]
    assert counters["compared"] and not counters["disagreements"]

    assert "no live run" in attach(running, "network", THIRD_MAC, ok=False)
    running.virsh("destroy", "sandbox")
    assert sh("nft", "list", "ruleset") == ""


@pytest.mark.once
def test_the_name_of_an_unplugged_tap_may_go_to_another_guest(tw, running):
    attach(running, "network", OTHER_MAC)
    tried(tw, 1)
    running.virsh("detach-interface", "sandbox", "bridge", "--mac", OTHER_MAC)
    tw.wait_for_link("gone", "sandbox", nic=1)
    before = tw.status("sandbox")["interfaces"][1]
    running.restart()
    console = running.folder / "other.log"
    running.define("other", PING + "echo done; sleep 600", THIRD_MAC,
                   f"<serial type='file'><source path='{console}'/></serial>")
    running.virsh("start", "other")
    assert before["name"] in running.virsh("domiflist", "other")
    wait_until(lambda: b"done\r" in console.read_bytes(), seconds=100)
    assert b"ping 1: 0" in console.read_bytes() and b"ping 3: 0" in console.read_bytes()
    tw("firewall", "verify", "sandbox")
    running.virsh("destroy", "sandbox")
    after = tw.bundles("sandbox")[0].check("complete").manifest["interfaces"][1]
    assert after["frames_from_guest"] == before["frames_from_guest"]
    assert "tapwitness" not in network.ip(f"link show {before['name']}")


@pytest.mark.once
def test_a_nic_that_no_hook_announces_is_a_gap_and_is_closed(tw, running):
    attach(running, "bridge", OTHER_MAC)
    [gap] = wait_until(lambda: tw.status("sandbox")["gaps"])
    assert gap["cause"] == "link_not_recorded"
    assert "DOWN" in network.ip(f"link show {gap['source']}")
    assert tried(tw, 1) == [b"1", b"1"]
    attach(running, "user", THIRD_MAC)
    running.virsh("destroy", "sandbox")
    [bundle] = tw.bundles("sandbox")
    assert bundle.check("gaps").causes() == {"link_not_recorded", "nic_without_tap"}
    assert bundle.manifest["guest"]["channels"] == [
        {"kind": "nic_without_tap", "device": f"the user interface {THIRD_MAC}"}]
    assert sh("nft", "list", "ruleset") == ""


class StandIn:
    """libvirt's files for a running domain, in a mount namespace that only the hooks enter."""

    def __init__(self, tw):
        self.tw, self.run = tw, tw.folder / "run"
        (self.run / "libvirt/qemu").mkdir(parents=True)
        process = subprocess.Popen(["sleep", "600"])
        tw.children.append(process)
        self.pid = process.pid

    def hook(self, *args, xml, status=0):
        prefix = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /run; exec "$@"', str(self.run)]
        result = self.tw("hook", *args, "begin", "-", input=xml, prefix=prefix, status=status)
        assert result.stdout == ""
        return result.stderr

    def start(self, section, mac=GUEST_MAC):
        self.tw.config.write_text(f"[record]\nring_size = 4MiB\n[guest vm]\n{section}\n")
        xml = domain("vm", f"<interface type='bridge'><mac address='{mac}'/>"
                           "<target dev='tap0'/></interface>")
        self.hook("libvirt", "vm", "start", xml=xml)
        (self.run / "libvirt/qemu/vm.pid").write_text(str(self.pid))
        (self.run / "libvirt/qemu/vm.xml").write_text(f"<domstatus>{xml}</domstatus>")
        return self.tw.supervisor()

    def announce(self, mac=OTHER_MAC, owner="vm", plug="bridge", status=0):
        return self.hook("libvirt-network", "lab", "port-created", status=status, xml=(
            f"<hookData>{NETWORK}<networkport><owner><name>{owner}</name></owner>"
            f"<mac address='{mac}'/><plug type='{plug}'/></networkport></hookData>"))


@pytest.fixture
def stand_in(tw):
    return StandIn(tw)


def test_the_network_hook_refuses_only_what_could_not_be_contained(tw, stand_in, tap, folder):
    network.ip("address add 198.18.0.1/24 dev lo")
    (folder / "policy").write_text("[egress]\nmode = controlled\n[gateway]\nupstream = 127.0.0.1\n")
    stand_in.start("policy = policy\nip = 198.18.0.10")
    assert "needs the guest's IPv4 address" in stand_in.announce(status=2)
    assert "no tap" in stand_in.announce(plug="hostdev-pci", status=1)
    tw.config.write_text("[broken")
    assert "mended" in stand_in.announce(status=2)
    stand_in.announce(GUEST_MAC)
    stand_in.announce(owner="other")
    stand_in.hook("libvirt-network", "lab", "port-created", xml="nonsense")
    stand_in.hook("libvirt-network", "lab", "started", xml="")


def test_a_hot_plugged_nic_passes_only_what_is_in_its_ring(tw, stand_in, wire, make_tap, folder):
    (folder / "policy").write_text(POLICY)
    stand_in.start(f"policy = policy\ninterface = any,mac={GUEST_MAC},ip={GUEST}", OTHER_MAC)
    stand_in.announce(GUEST_MAC)
    plugged = make_tap("vnet9")
    network.ip(f"link set vnet9 address fe{GUEST_MAC[2:]}", "link set tap0 nomaster")
    wire.plug(plugged)
    wait_until(lambda: wire.passes(allowed(0)))
    with tw.recorder().frozen():
        passed = [number for number in range(1, 4000) if wire.passes(allowed(number, bytes(1400)))]
    bundle = tw.stop()
    assert 0 < len(passed) < 3999 and set(passed) <= set(numbers([bundle]))
    assert [nic["frames_held"]["from_guest"] > 0 for nic in bundle.manifest["interfaces"]] == [
        False, True]


def test_frames_that_beat_the_closing_are_a_gap(tw, stand_in, tap, make_tap):
    supervisor = stand_in.start("")
    stand_in.announce()
    with supervisor.frozen():
        make_tap("vnet8").send([1])
        network.ip(f"link set vnet8 address fe{THIRD_MAC[2:]}")
        make_tap("vnet9").send(range(3))
        network.ip(f"link set vnet9 address fe{OTHER_MAC[2:]}")
    tw.wait_for_link(nic=1)
    assert "tapwitness" not in network.ip("link show vnet8")
    bundle = tw.stop("gaps")
    assert [(gap["cause"], gap["source"], gap["count"]) for gap in bundle.manifest["gaps"]] == [
        ("link_not_recorded", "vnet9", 3)]


def test_a_nic_that_gets_the_name_of_an_unplugged_one_is_closed(tw, stand_in, tap, make_tap):
    stand_in.start("")
    status = stand_in.run / "libvirt/qemu/vm.xml"
    stand_in.announce()
    first = make_tap("vnet9")
    network.ip(f"link set vnet9 address fe{OTHER_MAC[2:]}")
    tw.wait_for_link(nic=1)
    first.close()
    tw.wait_for_link("gone", nic=1)
    make_tap("vnet9")
    status.with_suffix(".new").write_text(status.read_text().replace(
        "</devices>", "<interface type='bridge'><target dev='vnet9'/></interface></devices>"))
    status.with_suffix(".new").replace(status)
    assert wait_until(lambda: tw.status()["gaps"])[0]["cause"] == "link_not_recorded"
    assert "DOWN" in network.ip("link show vnet9")
