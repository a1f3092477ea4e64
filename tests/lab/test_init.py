"""`init`: from a hypervisor's files and the host's links to a section and a policy."""
import codecs
import re
import stat

import pytest

import network
import proxmox
from network import GUEST_MAC, OTHER_MAC

HOST, LAN_ROUTER, RESOLVER = "192.168.122.1", "192.168.1.1", "192.168.1.53"
RANGE = "<range start='192.168.122.2' end='192.168.122.254'/>"
RESERVED = f"<host mac='{GUEST_MAC}' ip='192.168.122.10'/>"
SERIAL = "<serial type='pty'><log file='/var/log/vm.console'/></serial>"
OWN_SETTINGS = "[libvirt]\nconfig_dir = libvirt\n"
FROM_LIBVIRT = [f"{key} = {HOST}" for key in ("dhcp", "router", "resolver")]


def nic(source="network='lab'", mac=GUEST_MAC, more=""):
    return (f"<interface type='{source.split('=')[0]}'><source {source}/><mac address='{mac}'/>"
            f"{more}</interface>")


@pytest.fixture
def define(tw, folder):
    def write(devices=nic() + SERIAL, dhcp=RANGE, more="<forward mode='nat'/>", name="vm"):
        (folder / "libvirt/qemu/networks/lab.xml").write_text(
            f"<network><name>lab</name>{more}<bridge name='virbr7'/>"
            "<ip family='ipv6' address='2001:db8::1' prefix='64'/>"
            f"<ip address='{HOST}' netmask='255.255.255.0'><dhcp>{dhcp}</dhcp></ip></network>")
        (folder / f"libvirt/qemu/{name}.xml").write_text(
            f"<domain><devices>{devices}</devices></domain>")

    (folder / "libvirt/qemu/networks").mkdir(parents=True)
    tw.config.write_text(OWN_SETTINGS)
    network.ip("link add virbr7 up type bridge", f"address add {HOST}/24 dev virbr7")
    write()
    return write


@pytest.fixture
def node(tw):
    network.ip("link add vmbr0 up type bridge", "address add 192.168.1.2/24 dev vmbr0",
               f"route add default via {LAN_ROUTER}",
               "link add vmbr9 up type bridge", "address add 198.18.0.1/24 dev vmbr9")
    return proxmox.Node(tw)


def init(tw, *args, resolver=RESOLVER, status=0):
    """With a resolv.conf of the lab's, in place of the machine's."""
    (tw.folder / "resolv.conf").write_text(f"nameserver {resolver}\n")
    return tw("init", *args, status=status, prefix=[
        "unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /etc/resolv.conf; exec "$@"',
        tw.folder / "resolv.conf"])


def drafted(tw, *args, **options):
    """The settings that depend on the guest, with a question mark after a guess."""
    lines = re.sub(r" +# a guess.*", "?", init(tw, *args, **options).stdout).splitlines()
    return [line for line in lines if re.match(r"(?!policy|mode|builtin)\w+ = ", line)]


def test_a_guest_on_libvirts_network_in_each_mode(tw, define):
    assert drafted(tw, "vm") == ["ip = dhcp", *FROM_LIBVIRT[:2]]
    assert drafted(tw, "vm", "--mode", "internet") == ["ip = dhcp", *FROM_LIBVIRT]
    assert drafted(tw, "vm", "--mode", "controlled") == [
        "ip = dhcp", f"dhcp = {HOST}", f"listen = {HOST}", "transparent = on"]
    assert drafted(tw, "vm", "--mode", "simulated", "--ip", "192.168.122.9") == [
        "ip = 192.168.122.9", f"listen = {HOST}", "dhcp = on"]
    result = tw("init", "vm")
    assert "mode = isolated" in result.stdout and result.stderr.count("\n") == 1
    assert "taken to use DHCP" in result.stderr
    assert tw.config.read_text() == OWN_SETTINGS and not list(tw.folder.glob("*.policy"))


def test_addresses_come_from_reservations_and_from_the_definition(tw, define):
    define(dhcp=RANGE + RESERVED + f"<host mac='{OTHER_MAC}' ip='192.168.122.11'/>")
    assert drafted(tw, "vm", "--mode", "internet") == ["ip = 192.168.122.10", *FROM_LIBVIRT]
    define(nic("bridge='virbr7'", more="<ip address='192.168.122.7'/>") + nic(mac=OTHER_MAC))
    assert drafted(tw, "vm") == ["ip = 192.168.122.7", f"interface = nic1,mac={OTHER_MAC},ip=dhcp",
                                 *FROM_LIBVIRT[:2]]
    define(more="<forward/><dnsmasq:options><dnsmasq:option value='dhcp-option=3,192.168.122.2'/>"
                "</dnsmasq:options>")
    assert drafted(tw, "vm") == ["ip = dhcp", f"dhcp = {HOST}", f"router = {HOST}?"]


def test_the_gateway_leases_an_address_that_nobody_else_can_have(tw, define):
    define(dhcp="<range start='192.168.122.100' end='192.168.122.254'/>"
                f"<host mac='{OTHER_MAC}' ip='192.168.122.99'/>", more="")
    tw.config.write_text(
        f"{OWN_SETTINGS}[guest a]\nip = 192.168.122.98\n"
        "[guest b]\ninterface = t,ip=192.168.122.97\n"
        f"[job j]\nimage = i\nimage_sha256 = {'0' * 64}\nbridge = virbr7\npolicy = p\n"
        "ip = 192.168.122.95\nparallel = 2\n")
    assert drafted(tw, "vm", "--mode", "simulated") == [
        "ip = 192.168.122.94", f"listen = {HOST}", "dhcp = on"]


def test_a_proxmox_guest_that_says_everything(tw, node):
    addresses = "ip=192.168.1.83/24,gw=192.168.1.254"
    for kind, text in (
            ("lxc", f"net0: name=eth0,bridge=vmbr0,hwaddr={GUEST_MAC},{addresses}\n"),
            ("qemu-server", f"net0: virtio={GUEST_MAC},bridge=vmbr0\nipconfig0: {addresses}\n"
                            "ide2: local:vm-830-cloudinit,media=cdrom\n")):
        node.configure(f"{text}nameserver: 192.0.2.53 2001:db8::53 192.0.2.54\n"
                       "[old]\nnameserver: 192.0.2.1\n", kind=kind)
        assert drafted(tw, "830", "--mode", "internet") == [
            "ip = 192.168.1.83", "dhcp = none", "router = 192.168.1.254", "resolver = 192.0.2.53",
            "resolver = 192.0.2.54"]
    node.rewrite("cloudinit", "disk-1")
    assert "dhcp = 192.168.1.254?" in drafted(tw, "830")
    assert "no cloud-init drive" in init(tw, "830").stderr


def test_what_a_bridge_leaves_open_is_guessed_and_marked(tw, node):
    node.configure(f"net0: virtio={GUEST_MAC},bridge=vmbr0\n")
    guesses = ["ip = dhcp", f"dhcp = {LAN_ROUTER}?", f"router = {LAN_ROUTER}?"]
    assert drafted(tw, "830", "--mode", "internet") == [*guesses, f"resolver = {RESOLVER}?"]
    assert drafted(tw, "830", "--mode", "internet", resolver="127.0.0.53") == [
        *guesses, f"resolver = {LAN_ROUTER}?"]
    said = init(tw, "830", "--mode", "internet").stderr
    assert re.findall(r"a guess.*give (\S+)", said) == ["--dhcp", "--router", "--resolver"]
    assert drafted(tw, "830", "--mode", "internet", "--dhcp", "192.168.1.3", "--router",
                   "192.168.1.4", "--resolver", "192.168.1.5") == [
        "ip = dhcp", "dhcp = 192.168.1.3", "router = 192.168.1.4", "resolver = 192.168.1.5"]
    assert drafted(tw, "830", "--router", "192.168.1.4") == [
        "ip = dhcp", "dhcp = 192.168.1.4?", "router = 192.168.1.4"]

    node.configure(f"net0: virtio={GUEST_MAC},bridge=vmbr0,tag=7\n")
    assert drafted(tw, "830") == ["dhcp = none", "router = none"]
    network.ip("link add vmbr0v7 up type bridge", "address add 10.7.0.1/16 dev vmbr0v7")
    assert drafted(tw, "830", "--mode", "internet") == [
        "ip = dhcp", "dhcp = 10.7.0.1?", "router = 10.7.0.1?", "resolver = 10.7.0.1?"]
    assert drafted(tw, "830", "--mode", "simulated")[0] == "ip = 10.7.255.254"


def test_it_warns_of_what_would_spoil_the_runs(tw, define):
    define(nic() + "<serial type='pty'/>")
    assert "<log file=" in tw("init", "vm").stderr
    define(nic(more="<ip address='2001:db8::7'/>"))
    tw.config.write_text(f"{OWN_SETTINGS}[guest v*]\ntimeout = 1h\n")
    said = tw("init", "vm", "--ip", "192.168.122.9").stderr
    for words in ("no serial port", "drops all IPv6", "counts as forged", "[guest v*] no longer",
                  "another guest may have"):
        assert words in said
    said = tw("init", "vm", "--mode", "internet", "--ip", "10.9.9.9", "--resolver", RESOLVER).stderr
    assert "outside 192.168.122.0/24" in said and f"{HOST}, which is now closed" in said
    assert "another guest" not in said


def test_what_cannot_work_in_libvirt_is_refused_with_its_remedy(tw, define):
    for definition, args, words in (
            ({}, ["--mode", "open"], "--mode takes"),
            ({}, ["--router", "2001:db8::1"], "--router takes an IPv4 address"),
            ({}, ["--ssh-from", "nobody"], "--ssh-from"),
            ({}, ["--resolver", RESOLVER], "keeps DNS closed"),
            ({}, ["--mode", "controlled", "--dhcp", HOST], "leave out"),
            ({}, ["--mode", "controlled", "--ip", "10.0.0.1"], "beside the host's"),
            ({}, ["--ip", "192.168.122.255"], "no guest can have"),
            ({}, ["--ip", "0.0.0.0"], "no guest can have"),
            ({}, ["--ip", HOST], "is the address of its"),
            ({"more": ""}, ["--mode", "internet"], "give --router"),
            ({"more": "<forward/><dns enable='no'/>"}, ["--mode", "internet"], "give --resolver"),
            ({"dhcp": ""}, ["--mode", "internet"], "give --dhcp"),
            ({"more": ""}, ["--mode", "simulated"], "give --ip"),
            ({"devices": SERIAL}, [], "has no NIC"),
            ({"devices": nic("user=''")}, [], "cannot be contained"),
            ({"devices": nic("direct=''")}, [], "cannot be contained"),
            ({"devices": nic("network='gone'")}, [], "'gone', which libvirt does not have"),
            ({"devices": nic("bridge='br7'")}, ["--mode", "simulated"], "ip address add")):
        define(**definition)
        assert words in tw("init", "vm", "--write", *args, status=2).stderr
    define()
    for inside, words in (
            ("<forward mode='bridge'><interface dev='eth0'/></forward>", "cannot be contained"),
            ("<forward mode='bridge'/><bridge name='virbr7'/><vlan/>", "nothing says how")):
        (tw.folder / "libvirt/qemu/networks/lab.xml").write_text(f"<network>{inside}</network>")
        assert words in tw("init", "vm", "--mode", "internet", "--write", status=2).stderr
    define(name="v*")
    assert "cannot head a section" in tw("init", "v*", "--write", status=2).stderr
    assert "neither libvirt nor Proxmox" in tw("init", "other", status=2).stderr
    assert tw.config.read_text() == OWN_SETTINGS and not list(tw.folder.glob("*.policy"))


def test_what_cannot_work_in_proxmox_is_refused_with_its_remedy(tw, node):
    for nics, words in (([""], "net0 has no bridge="), ([",bridge=vmbr0"], "leads to your LAN"),
                        ([",bridge=vmbr9", ",bridge=vmbr0"], "has one gateway")):
        node.configure("".join(f"net{n}: virtio=52:54:00:00:00:0{n}{rest}\n"
                               for n, rest in enumerate(nics)))
        assert words in init(tw, "830", "--mode", "controlled", status=2).stderr
    private = f"net0: virtio={GUEST_MAC},bridge=vmbr9\n"
    node.configure(f"{private}[PENDING]\nnet0: virtio={GUEST_MAC},bridge=vmbr0\n")
    assert "pending change" in init(tw, "830", status=2).stderr
    node.configure(f"{private}[PENDING]\nmemory: 512\n")
    network.ip("tuntap add tap831i0 mode tap", "link set tap831i0 master vmbr9")
    assert "ip = 198.18.0.254" in drafted(tw, "830", "--mode", "simulated")
    network.ip("link add wire type veth peer name far", "link add link wire name lan type macvlan",
               "link set lan master vmbr9")
    assert "leads to your LAN" in init(tw, "830", "--mode", "simulated", status=2).stderr


def problems(tw, name):
    return {row["check"] for row in tw.json("doctor", name, status=None)["findings"]
            if row["guest"] and row["level"] in ("problem", "unknown")}


@pytest.mark.parametrize("mode", ["isolated", "internet", "controlled", "simulated"])
def test_what_it_writes_is_what_it_prints_and_lacks_only_the_hook(tw, define, mode):
    define(nic() + nic(mac=OTHER_MAC) + SERIAL, RANGE + RESERVED, name="my #1 vm")
    args = ("init", "my #1 vm", "--mode", mode, "--ssh-from", "192.168.1.4/31")
    printed = tw(*args).stdout
    for _ in range(2):
        assert "tapwitness hook install libvirt" in tw(*args, "--write", status=3).stdout
    [policy] = tw.folder.glob("*.policy")
    section = tw.config.read_text().removeprefix(OWN_SETTINGS + "\n")
    assert printed == f"# {tw.config}\n{section}\n# {policy}\n{policy.read_text()}"
    assert problems(tw, "my #1 vm") == {"hook"}
    assert "there is no" not in tw("policy", "check", policy).stderr
    assert "allow = tcp 192.168.1.4/31:22" in printed


@pytest.mark.parametrize("bom, encoding, end", [
    (b"", "utf-8", "\n"), (codecs.BOM_UTF8, "utf-8", "\r\n"),
    (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"), (codecs.BOM_UTF16_BE, "utf-16-be", "\n")])
def test_the_configuration_keeps_its_bytes_its_link_and_its_owner(tw, define, bom, encoding, end):
    def saved(text):
        return text.replace("\n", end).encode(encoding)

    real, before = tw.folder / "kept.conf", bom + saved(OWN_SETTINGS + "# café, and no line end")
    real.write_bytes(before)
    real.chmod(0o640)
    network.sh("chown", "7:8", real)
    tw.config.unlink()
    tw.config.symlink_to(real)
    tw("init", "vm", "--write", status=3)
    assert real.read_bytes() == before + saved("\n[guest vm]\npolicy = vm.policy\nip = dhcp\n")
    assert (stat.S_IMODE(real.stat().st_mode), real.stat().st_uid, real.stat().st_gid) == (
        0o640, 7, 8)
    assert tw.config.is_symlink() and problems(tw, "vm") == {"hook"}


def test_it_replaces_nothing_of_the_operators(tw, define):
    policy = tw.folder / "vm.policy"
    policy.write_text("# mine\n")
    assert "other content" in tw("init", "vm", "--write", status=1).stderr
    assert (tw.config.read_text(), policy.read_text()) == (OWN_SETTINGS, "# mine\n")
    policy.unlink()
    for own in ("[guest vm]\n", "#[guest vm]\npolicy = vm.policy\nip = dhcp\n[guest vm]\n"):
        tw.config.write_text(OWN_SETTINGS.replace("[libvirt]", f"[guest x]\n{own}[libvirt]"))
        before = tw.config.read_text()
        assert "has a section for vm" in tw("init", "vm", "--write", status=1).stderr
        assert tw.config.read_text() == before and not policy.exists()


def test_several_at_once_lose_no_section(tw, define):
    names = [f"vm{number}" for number in range(6)]
    for name in names:
        define(name=name)
    for call in [tw.spawn("init", name, "--write") for name in names]:
        call.communicate(timeout=120)
    assert sorted(re.findall(r"\[guest (.*)\]", tw.config.read_text())) == names
