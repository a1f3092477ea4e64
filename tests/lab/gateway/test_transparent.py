"""A guest with no proxy setting, whose connections the rules bring to the gateway."""
import json
import socket

import pytest

import forge
import leasing
import network
from battery import FORGE, WEB
from controlled import (LISTS, Client, closed, is_reset, lines, policy, read_all, simulated,
                        transparent)
from network import GUEST_MAC, sh
from world import GATEWAY, OTHER_WEB

WITH_SSH = LISTS + "write = ssh.read.example:22\n"


def greet(connection):
    connection.sendall(b"SSH-2.0-lab\r\n")
    connection.sendall(connection.recv(100).upper())


@pytest.mark.parametrize("bridge_calls_ip_rules", [0, 1])
def test_host_and_sni_decide_and_the_gateway_dials_that_name(lab, tw, bridge_calls_ip_rules):
    network.sysctl("net/bridge/bridge-nf-call-iptables", bridge_calls_ip_rules)
    guest = lab.start(transparent())
    assert guest.curl("http://read.example/") == guest.curl("https://read.example/") == "hello"
    for scheme, port in (("http", 80), ("https", 443)):
        assert guest.curl("--resolve", f"a.other.example:{port}:{FORGE}",
                          f"{scheme}://a.other.example/") == "hello"
    assert guest.fetch("http://read.example/") == "hello"
    tw("firewall", "verify", "vm")
    bundle = tw.stop()
    assert [(line["name"], line["address"], line.get("bound"), line["decision"])
            for line in closed(bundle)] == [
        *[("read.example", WEB, WEB, "allowed")] * 2,
        *[("a.other.example", OTHER_WEB, FORGE, "allowed")] * 2,
        ("read.example", WEB, None, "allowed")]
    report = lab.report()
    assert (report["verdict"], report["findings"]) == ("no red flags", [])
    assert {(host["name"], host["address"]) for host in report["hosts"] if host["name"]} == {
        ("read.example", WEB), ("a.other.example", OTHER_WEB)}
    assert sh("cat", "/proc/sys/net/ipv4/ip_forward") == "0\n"


def test_all_else_is_refused_at_once_and_logged_with_where_it_was_bound(lab, tw):
    guest = lab.start(transparent())
    assert guest.address_of("read.example") == WEB
    left = lab.watch_uplink()
    assert "not_listed" in guest.curl("-H", "Host: b.example", f"http://{WEB}/")
    assert "ip_literal" in guest.curl(f"http://{WEB}/")
    assert "method" in guest.curl("-d", "x", "--resolve", f"read.example:80:{WEB}",
                                  "http://read.example/")
    guest.curl("--resolve", f"b.example:443:{WEB}", "https://b.example/", status=35)
    guest.curl(f"https://{WEB}/", status=35)
    assert guest.is_turned_away(WEB, 443, b"\0\1\2\3 neither")
    for address, port in ((WEB, 22), (OTHER_WEB, 4444), (FORGE, 445), (GATEWAY, 22)):
        assert guest.is_turned_away(address, port)
    assert not left() and not lab.requests
    assert [(line["bound"], line["bound_port"], line["reason"])
            for line in closed(tw.stop(), decision="refused")] == [
        (WEB, 80, "not_listed"), (WEB, 80, "ip_literal"), (WEB, 80, "method"),
        (WEB, 443, "not_listed"), (WEB, 443, "sni"), (WEB, 443, "protocol"), (WEB, 22, "port"),
        (OTHER_WEB, 4444, "not_given"), (FORGE, 445, "not_given"), (GATEWAY, 22, "not_given")]
    report = lab.report()
    assert report["verdict"] == "suspicious" and report["totals"]["gateway_refused"] == 10
    assert {row["action"] for row in report["destinations"] if row["port"] != 53} == {"blocked"}
    assert {"unusual_port", "bare_address"} <= {each["kind"] for each in report["findings"]}
    assert all(finding["blocked"] for finding in report["findings"])
    assert not [host for host in report["hosts"] if host["address"] != GATEWAY]


def test_a_name_with_a_port_takes_only_an_address_that_the_guest_was_given(lab, tw):
    lab.serve(22, greet)
    guest = lab.start(transparent(lists=WITH_SSH))
    assert guest.is_turned_away(WEB, 22)
    guest.address_of("read.example")
    assert guest.is_turned_away(WEB, 22)
    connection = guest.connect(port=22, address=guest.address_of("ssh.read.example"))
    assert connection.recv(100) == b"SSH-2.0-lab\r\n"
    connection.sendall(b"hello")
    assert read_all(connection) == b"HELLO"
    connection.close()
    assert guest.is_turned_away(guest.address_of("a.other.example"), 22)
    lab.gateway().kill()
    assert guest.connect(port=22, address=WEB).recv(100) == b"SSH-2.0-lab\r\n"
    tw.stop("gaps")
    draft = tw("policy", "suggest", "vm", status=4).stdout
    assert "transparent = on\n" in draft and "\nwrite = ssh.read.example:22\n" in draft
    assert "\nallow =" not in draft and "read = ssh" not in draft


def test_the_gateway_leases_the_guest_its_address_router_and_resolver(lab, tw, contain, folder):
    plain = lab.internet.guest(address="198.18.0.10")
    contain(transparent("dhcp = on"), nic=f"tap0,mac={GUEST_MAC},ip={plain.address}")
    guest = Client(plain.namespace, plain.address, folder)
    guest.resolv_conf.touch()
    script = folder / "bound"
    script.write_text(leasing.CLIENT_SCRIPT + 'echo "nameserver $dns" >/etc/resolv.conf\n')
    script.chmod(0o755)
    guest.run("ip", "link", "set", "eth0", "up")
    guest.run("busybox", "udhcpc", "-fnq", "-T1", "-t20", "-i", "eth0", "-s", script)
    assert "198.18.0.10/24" in guest.run("ip", "address").stdout
    assert guest.curl("https://read.example/") == "hello"
    assert lines(tw.stop(), "dhcp")[-1]["reason"] == "leased"
    assert lab.report()["verdict"] == "no red flags"


@pytest.mark.parametrize("bridge_calls_ip_rules", [0, 1])
def test_nothing_that_is_caught_goes_on_by_forwarding_or_to_a_neighbour(lab, tw,
                                                                        bridge_calls_ip_rules):
    network.sysctl("net/bridge/bridge-nf-call-iptables", bridge_calls_ip_rules)
    network.sysctl("net/ipv4/ip_forward", 1)
    guest = lab.start(transparent())
    neighbour = lab.internet.guest("other", network.OTHER_MAC, "198.18.0.20").boot(router=GATEWAY)
    with neighbour.namespace.entered():
        wire = lab.cleanup.enter_context(
            socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x800)))
    left = lab.watch_uplink()
    guest.run("ip", "neighbour", "add", "198.18.0.20", "lladdr", network.OTHER_MAC, "dev", "eth0")
    guest.run("ip", "route", "add", OTHER_WEB, "via", "198.18.0.20")
    guest.knock(OTHER_WEB, 80)
    guest.knock("198.18.0.20", 80)
    guest.connect(b"x", 53, socket.SOCK_DGRAM, WEB)
    assert guest.is_turned_away(WEB, 22)
    assert not left()
    with pytest.raises(BlockingIOError):
        wire.recv(100, socket.MSG_DONTWAIT)
    tw.stop()
    report = lab.report()
    assert not report["counters"]["disagreements"]
    assert [row["action"] for row in report["destinations"] if row["address"] == OTHER_WEB] == [
        "blocked"]


def test_a_pinhole_is_not_caught_and_a_denial_stays_one(lab, tw, cleanup):
    server = cleanup.enter_context(socket.create_server((GATEWAY, 8022)))
    guest = lab.start(transparent(egress=f"allow = tcp {GATEWAY}:8022\ndeny = tcp {OTHER_WEB}"))
    guest.connect(b"direct", 8022)
    assert cleanup.enter_context(server.accept()[0]).recv(10) == b"direct"
    guest.knock(OTHER_WEB, 80)
    assert guest.curl("http://read.example/") == "hello"
    assert [line["bound"] for line in closed(tw.stop())] == [WEB]


def test_a_reload_cuts_what_it_forbids_and_cannot_change_the_way_in(lab, tw):
    lab.serve(22, greet)
    guest = lab.start(transparent(lists=WITH_SSH))
    connection = guest.connect(port=22, address=guest.address_of("ssh.read.example"))
    assert connection.recv(100)
    assert "transparent" in lab.reload(policy(), status=2).stderr
    lab.reload(transparent())
    assert is_reset(connection)
    assert guest.curl("http://read.example/") == "hello"
    lab.reload("[egress]\nmode = isolated\n")
    guest.curl("-m", "0.5", "--resolve", f"read.example:80:{WEB}", "http://read.example/",
               status=28)
    tw("firewall", "verify", "vm")
    tw.stop()


@pytest.mark.parametrize("text", [transparent("dhcp = on"), simulated()],
                         ids=["transparent", "simulated"])
def test_nft_takes_the_rendered_and_the_listed_rules(lab, tw, folder, text):
    lab.start(text)
    sh("nft", "-c", "-f", "-", input=tw("firewall", "render", "--policy", folder / "policy").stdout)
    sh("nft", "-c", "-f", "-", input=sh("nft", "list", "ruleset"))
    tw.stop()
    tw("firewall", "remove", "vm")
    assert sh("nft", "list", "ruleset") == ""


@pytest.mark.parametrize("text", [transparent(lists="read = read.example\n"), simulated()],
                         ids=["transparent", "simulated"])
def test_the_self_check_passes(lab, tw, build, text):
    def check(status):
        tw("selfcheck", "plan", "vm", "--policy", tw.folder / "policy")
        result = guest.run(build / "tapwitness-selfcheck", "--json", "--timeout", "1.5s",
                           tw.state / "plans/vm", status=status)
        return {probe["target"]: probe["result"] for probe in json.loads(result.stdout)["probes"]}

    guest = lab.start(text)
    assert check(0)["caught:192.0.2.1:80"] == "ok"
    tw.stop()
    tw("selfcheck", "confirm", "vm")
    report = lab.report()
    assert (report["verdict"], report["findings"]) == ("no red flags", [])


@pytest.mark.parametrize("change, words", [
    (lambda line: None, "the gateway's log does not have it"),
    (lambda line: {**line, "decision": "allowed"}, "the gateway passed frame")],
    ids=["not logged", "passed on"])
def test_confirm_believes_an_answer_only_if_the_gateway_logged_its_refusal(lab, tw, build, change,
                                                                           words):
    guest = lab.start(transparent(lists="read = read.example\n"))
    tw("selfcheck", "plan", "vm", "--policy", tw.folder / "policy")
    guest.run(build / "tapwitness-selfcheck", "--timeout", "1.5s", tw.state / "plans/vm")
    bundle = tw.stop()
    log = [change(line) if line.get("bound") == "192.0.2.1" else line for line in lines(bundle)]
    forge.replace(tw, bundle, "gateway.jsonl",
                  "".join(f"{json.dumps(line)}\n" for line in log if line).encode())
    assert words in tw("selfcheck", "confirm", "vm", status=3).stdout


def test_the_self_check_finds_a_server_that_answers_in_the_gateways_place(lab, tw, build):
    """The run's policy opens what the plan's has caught."""
    network.sysctl("net/ipv4/ip_forward", 1)
    with lab.internet.far.entered():
        network.ip("address add 192.0.2.1 dev eth0", "route add 198.18.0.0/24 via 192.168.101.2")
    (tw.folder / "meant").write_text(transparent())
    guest = lab.start(transparent(egress="allow = tcp 192.0.2.1:80"))
    tw("selfcheck", "plan", "vm", "--policy", tw.folder / "meant")
    result = guest.run(build / "tapwitness-selfcheck", "--timeout", "1s", tw.state / "plans/vm",
                       status=3)
    assert "answered, and not by the gateway" in result.stdout
    tw.stop()
    assert "caught:192.0.2.1:80" in tw("selfcheck", "confirm", "vm", status=3).stdout
