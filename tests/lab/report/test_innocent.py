"""What a guest does through no fault of its own raises no flag, and the same with a twist does."""
import socket
import subprocess

import pytest

import battery
import controlled
import forge
import leasing
from battery import ADMIN, FORGE, NEIGHBOUR, RESOLVER, WEB
from messages import connection, crypto, dns, handshake, initial
from network import GUEST_MAC, mac_bytes, wait_until
from packets import ACK, BROADCAST, FIN, GUEST, ROUTER, ether, icmp, ip, tcp, to_guest, udp
from story import no_such_name

POLICY = f"[egress]\nrouter = {ROUTER}\nresolver = {RESOLVER}\n"
RARP = ether(0x8035, bytes.fromhex("0001080006040003") + (mac_bytes(GUEST_MAC) + bytes(4)) * 2
             + bytes(18), target=BROADCAST)


@pytest.fixture
def codes(tw, wire, contain, report):
    def run(policy, *frames):
        contain(policy)
        for frame in frames:
            wire.passes(frame, frame[6:12] == mac_bytes(GUEST_MAC))
        tw.stop()
        return report()["codes"]
    return run


def lookup(name, address):
    return [ip(RESOLVER, udp(53, 5000, dns(name))),
            to_guest(RESOLVER, udp(5000, 53, dns(name, address)))]


def test_qemus_announcements(codes):
    assert codes(POLICY, *[RARP] * 5) == set()
    assert codes(POLICY, RARP + bytes(1000)) == {"blocked"}


def test_a_ping_of_the_router(codes):
    assert codes(POLICY, ip(ROUTER, icmp())) == set()
    assert codes(POLICY, ip(NEIGHBOUR, icmp())) == codes(POLICY, ip(ROUTER, tcp(22))) == {"blocked"}


def test_the_rest_of_a_session_that_a_restart_cut(codes):
    policy = POLICY + f"[inbound]\nallow = tcp {ADMIN}:22\n"
    rest = [ip(ADMIN, tcp(50000, 22, ACK, payload=b"output")), ip(ADMIN, tcp(50000, 22, FIN | ACK))]
    assert codes(policy, *rest) == set()
    for other in (ip(ADMIN, tcp(50000, 22)), ip(ADMIN, tcp(50000, 23, ACK)),
                  ip(FORGE, tcp(50000, 22, ACK))):
        assert codes(policy, other) == {"blocked"}


@pytest.mark.parametrize("servers, requests, size, verdict", [
    (8, 8, 48, "no red flags"), (9, 1, 48, "suspicious"), (1, 30, 48, "suspicious"),
    (1, 1, 69, "suspicious")])
def test_a_clock_that_looked_its_servers_up_before_a_rollover(tw, tap, contain, report, servers,
                                                              requests, size, verdict):
    contain(f"[egress]\nrouter = {ROUTER}\n")
    for number in [*range(servers)] * requests:
        tap.write(ip(f"203.0.113.{100 + number}", udp(123, 40000, bytes(size))))
    bundle = tw.stop()
    assert report()["verdict"] == "suspicious"
    previous = {"run": "20260101T000000Z-00000000", "sha256": "0" * 64}
    forge.reseal(tw, bundle, {**bundle.manifest, "previous": previous})
    assert report()["verdict"] == verdict


def test_a_clock_that_looked_its_servers_up_before_the_run(codes):
    expecting = POLICY + "[expected]\nbuiltin = debian\n"
    request = ip(WEB, udp(123, 40000, bytes(48)))
    assert codes(expecting, request) == set()
    assert codes(POLICY, request) == codes(expecting, ip(WEB, udp(123))) == {"blocked"}
    # A guest that boots in the run has made all its look-ups in it.
    assert codes(expecting, battery.dhcp(), request) == {"blocked"}


def test_a_browser_that_tries_quic_first(codes):
    policy = POLICY + "mode = internet\ndeny = udp any:443\n"
    quic = ip(WEB, udp(443, 5000, initial(crypto(0, handshake(b"shop.example")))))
    known, over_tcp = lookup("shop.example", WEB), connection(WEB, 443, b"hello")
    assert codes(policy, *known, quic, *over_tcp) == set()
    assert codes(policy, *known, quic) == {"blocked"}
    assert codes(policy, *known, ip(WEB, udp(443)), *over_tcp) == {"blocked"}
    assert codes(policy, quic, *over_tcp) == {"blocked"}


def test_a_reverse_look_up_of_the_router_by_llmnr(codes):
    assert codes(POLICY, ip(ROUTER, tcp(5355), hops=1)) == set()
    assert codes(POLICY, ip(ROUTER, tcp(5355))) == {"blocked"}
    assert codes(POLICY, ip(FORGE, tcp(5355), hops=1)) == {"blocked"}


def test_a_connection_from_before_the_run_has_no_look_up_in_it(tw, wire, contain, report):
    contain(POLICY + "mode = internet\n")
    for port in (443, 4444):
        assert wire.passes(ip(WEB, tcp(port, 40000, ACK, payload=b"more")))
        assert wire.passes(to_guest(WEB, tcp(40000, port, ACK, payload=b"again")), False)
    tw.stop()
    assert report()["kinds"] == ["unusual_port"]


def test_the_domain_of_the_lease_is_a_search_domain(report, story):
    story.add(battery.dhcp(), leasing.answer(first_option=b"\x0f\x0bVMs.example"),
              ip("224.0.0.252", udp(5355, 5355, dns("debian", kind=255)), hops=1))
    story.look_up("a.example")
    for name in ("debian", "_gateway", "a.example", "jenkins"):
        story.look_up(f"{name}.vms.example", None)
    story.look_up("debian.evil.example", None).look_up("a.example.evil.example", None)
    result = report(story.save()[0], "--guest", GUEST)
    assert set(result["new_names"]) == {"a.example", "jenkins.vms.example", "debian.evil.example",
                                        "a.example.evil.example"}


def test_an_expected_name_with_that_domain_is_no_new_host(tw, wire, contain, report):
    contain(POLICY + f"dhcp = {ROUTER}\n[expected]\nbuiltin = debian\n")
    wire.passes(battery.dhcp())
    assert wire.passes(leasing.answer(first_option=b"\x0f\x0bvms.example"), False)
    for name in ("0.debian.pool.ntp.org.vms.example", "0.debian.pool.ntp.org.evil.example"):
        assert wire.passes(lookup(name, WEB)[0])
        assert wire.passes(to_guest(RESOLVER, udp(5000, 53, no_such_name(name))), False)
    tw.stop()
    assert report()["new_names"] == ["0.debian.pool.ntp.org.evil.example"]


def test_an_idle_bundle_after_a_rollover(tw, tap, contain, report):
    contain(POLICY, "--rollover", "1s")
    wait_until(lambda: tw.status()["previous"])
    tw("stop", "vm")
    assert [report(tw.bundles()[n].id)["verdict"] for n in (0, -1)] == ["not analysed",
                                                                        "no red flags"]


def test_what_is_expected_stays_blocked_and_raises_no_flag(tw, codes, report):
    policy = POLICY + "[expected]\nname = .pool.example\naddress = 198.51.100.0/28\n"
    clock = [*lookup("0.pool.example", WEB), ip(WEB, udp(123))]
    assert codes(policy, *clock, ip("198.51.100.9", tcp(4444))) == set()
    assert {(row["action"], row["excuse"]) for row in report()["destinations"]
            if row["port"] != 53} == {("blocked", "expected")}
    first = tw.bundles()[-1]
    assert codes(policy, *lookup("2.pool.example", "203.0.113.9"),
                 ip("203.0.113.9", udp(123))) == set()
    tw("report", "vm", "--baseline", first.id, "--fail-on", "blocked,new-host,findings")
    assert codes(POLICY, *clock) == {"blocked"}
    # The guest chooses what it says in Host, and anyone's name can be made to point at the LAN.
    assert codes(policy, *connection(WEB, 80, b"GET / HTTP/1.1\r\nHost: pool.example\r\n\r\n")) == {
        "blocked"}
    assert codes(policy, *lookup("0.pool.example", FORGE), ip(FORGE, tcp(22))) == {"blocked"}


def test_the_search_domain_and_the_clock_behind_the_gateway(tw, lab, report):
    guest = lab.start(controlled.policy("[expected]\nbuiltin = debian"))
    guest.resolv_conf.write_text(guest.resolv_conf.read_text() + "search lan\noptions ndots:5\n")
    guest.run("getent", "ahosts", "www.read.example")
    guest.run("getent", "ahosts", "2.debian.pool.ntp.org", status=2)
    bundle = tw.stop()
    assert {line["name"] for line in controlled.lines(bundle) if line["decision"] == "refused"} == {
        "www.read.example.lan", "2.debian.pool.ntp.org", "2.debian.pool.ntp.org.lan"}
    result = report("vm", "--fail-on", "blocked")
    assert result["verdict"] == "no red flags" and result["new_names"] == ["www.read.example"]
    lab.start(number=1).dig("unlisted.example.lan")
    tw.stop()
    assert report()["codes"] == {"blocked"}


def test_each_connection_through_the_gateway_is_credited_to_its_own_name(tw, lab, report):
    guest = lab.start()
    guest.fetch("http://www.read.example/1000", "http://other.example/300000",
                "https://tls.read.example/50000", "http://unlisted.example/")
    guest.dig("unlisted.example")
    guest.dig("www.read.example")
    tw.stop()
    result = report()
    received = {host["name"]: (host["address"], host["bytes_to_guest"]) for host in result["hosts"]}
    for name, address, size in [("www.read.example", WEB, 1000), ("tls.read.example", WEB, 50000),
                                ("other.example", "203.0.113.81", 300000)]:
        assert received[name][0] == address and size < received[name][1] < size * 1.1 + 4000
    assert "unlisted.example" not in received
    assert {row["name"]: row["action"] for row in result["dns_questions"]} == {
        "unlisted.example": "blocked", "www.read.example": "allowed"}


def run_the_self_check(tw, build, guest, nic=battery.NIC):
    token = tw("selfcheck", "plan", "vm", "--policy", tw.folder / "policy", "--interface", nic,
               "--token").stdout.strip()
    result = subprocess.run(guest.argv(build / "tapwitness-selfcheck", token), text=True,
                            capture_output=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.once
def test_the_self_checks_probes(tw, internet, contain, report, build):
    internet.resolve()
    internet.serve(80)
    guest = internet.guest()
    tw.config.write_text(f"[selfcheck]\ntarget = tcp:{NEIGHBOUR}:80 tcp:{WEB}:25 icmp:{FORGE}\n")
    contain(POLICY + f"allow = tcp {WEB}:80\n")
    run_the_self_check(tw, build, guest.boot(ipv6=True))
    assert report()["codes"] == {"unsealed"}
    tw.stop()
    result = report()
    assert result["verdict"] == "no red flags" and not result["findings"], tw("report", "vm").stdout
    assert {(row["excuse"], row["forged"]) for row in result["destinations"]} == {
        ("self_check", False), ("self_check", True)}
    # The plan is sealed with this run too, and excuses nothing else that goes to its targets.
    contain(POLICY + f"allow = tcp {WEB}:80\n")
    with guest.namespace.entered(), socket.socket() as other:
        other.bind(("", 1025))
        other.setblocking(False)
        other.connect_ex((WEB, 25))
    assert tw.stop().manifest["attachments"]
    assert report()["kinds"] == ["bare_address", "mail"]


@pytest.mark.once
def test_the_self_checks_probes_of_the_gateway(tw, lab, report, build):
    guest = lab.start(controlled.policy(lists="read = www.read.example\n"))
    run_the_self_check(tw, build, guest, f"tap0,mac={GUEST_MAC[:-1]}0,ip={guest.address}")
    bundle = tw.stop()
    assert controlled.refusals(bundle)
    result = report("vm", "--fail-on", "blocked,findings")
    assert result["verdict"] == "no red flags" and not result["new_names"]
    assert {row["path"].split(":")[1]: row["action"] for row in result["http"]
            if row["name"] == "www.read.example"} == {"443": "allowed", "22": "blocked"}
