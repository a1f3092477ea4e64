"""A guest that could not get an address, a router or a resolver has shown nothing."""
import pytest

import battery
import controlled
from battery import FORGE, RESOLVER, WEB
from messages import dns
from network import GUEST_MAC
from packets import (BROADCAST, GUEST, ROUTER, arp, arp_to_guest, bootp, icmp, icmp6, ip, packed,
                     tcp, to_guest, udp)

NIC = f"tap0,mac={GUEST_MAC},ip={GUEST}"
SERVER = "192.168.101.2"
LINES = {"dhcp": f"dhcp = {SERVER}", "router": f"router = {ROUTER}",
         "resolver": f"resolver = {RESOLVER}"}


def policy(*without):
    return "[egress]\nmode = internet\n" + "".join(
        f"{line}\n" for key, line in LINES.items() if key not in without)


def acknowledgement(address):
    message = bytearray(bootp(2)[:240])
    message[16:20] = packed(address)
    options = (b"\x35\1\5\1\4\xff\xff\xff\0\3\4" + packed(ROUTER) + b"\6\4" + packed(RESOLVER)
               + b"\xff")
    return to_guest(SERVER, udp(68, 67, bytes(message) + options), "255.255.255.255", BROADCAST)


@pytest.fixture
def boot(tw, wire, contain, report):
    """Goes as far as the rules let it, and gives the report."""
    def run(text, address=GUEST, then=()):
        steps = [(battery.dhcp(), acknowledgement(address)),
                 (arp(ROUTER, address), arp_to_guest(address, operation=2, to_mac=GUEST_MAC)),
                 (ip(RESOLVER, udp(53, 5000, dns("a.example")), address),
                  to_guest(RESOLVER, udp(5000, 53, dns("a.example", WEB)), address))]
        contain(text, nic=NIC)
        for question, answer in steps:
            if not any(wire.passes(question) for _ in range(3)):
                break
            wire.passes(answer, False)
        for frame in then:
            wire.passes(frame)
        tw.stop()
        return report()
    return run


def test_a_guest_that_got_all_three_is_analysed(boot):
    assert boot(policy())["verdict"] == "no red flags"


@pytest.mark.parametrize("key, code", [("dhcp", "no_address"), ("router", "no_router"),
                                       ("resolver", "no_resolver")])
def test_the_missing_line_is_named(tw, boot, key, code):
    result = boot(policy(key))
    assert (result["verdict"], result["codes"]) == ("not analysed", {code})
    # That the router also serves DHCP is a guess, and the sentence says so.
    assert f"add '{LINES[key].replace(SERVER, ROUTER)}' to [egress]" in result["reasons"][0]["text"]
    assert not result["findings"]
    assert "not analysed" in tw("report", "vm", "--fail-on", "findings", status=4).stderr
    tw("report", "vm", "--fail-on", "blocked", status=4 if key == "dhcp" else 3)


def test_an_attempt_beside_a_missing_line_is_still_suspicious(boot):
    result = boot(policy("resolver"), then=[ip(FORGE, tcp(22))])
    assert (result["verdict"], result["codes"]) == ("suspicious", {"blocked", "no_resolver"})


def test_another_lease_is_no_forgery(boot):
    leased = "192.168.101.175"
    result = boot(policy(), leased)
    assert (result["verdict"], result["codes"]) == ("not analysed", {"other_lease"})
    assert all(words in result["reasons"][0]["text"] for words in (leased, GUEST, "'ip = dhcp'"))
    assert not result["counters"]["disagreements"]
    assert "forged" in boot(policy(), leased, [ip(WEB, tcp(80), "192.168.101.176")])["codes"]


@pytest.mark.parametrize("frame, code", [
    (battery.dhcp(), "no_address"), (arp(ROUTER), "no_router"),
    (ip(RESOLVER, udp(53, 5000, dns("a.example"))), "no_resolver")], ids=LINES)
def test_an_open_line_with_nobody_behind_it(tw, wire, contain, report, frame, code):
    contain(policy(), nic=NIC)
    wire.passes(arp_to_guest(sender="192.168.101.9"), False)
    assert all(wire.passes(frame) for _ in range(3))
    tw.stop()
    assert report()["codes"] == {code}


def ask(name, resolver=RESOLVER):
    return ip(resolver, udp(53, 5000, dns(name)))


def failure(name, code):
    return to_guest(RESOLVER, udp(5000, 53, dns(name)[:2] + bytes([0x81, 0x80 | code])
                                  + dns(name)[4:]))


@pytest.fixture
def play(tw, wire, contain, report):
    def run(text, *frames):
        contain(text, nic=NIC)
        for frame in frames:
            wire.passes(frame, frame[6:12] == ask("a")[6:12])
        tw.stop()
        return report()
    return run


@pytest.mark.parametrize("code", [2, 5], ids=["SERVFAIL", "REFUSED"])
def test_a_resolver_that_fails_every_question(play, code):
    failed = [ask("c2.example"), failure("c2.example", code)]
    result = play(policy(), *failed)
    assert (result["verdict"], result["codes"]) == ("not analysed", {"no_resolver"})
    assert "failed every question" in result["reasons"][0]["text"]
    # That a name does not exist is an answer.
    assert not play(policy(), *failed, ask("a.example"), failure("a.example", 3))["codes"]


def test_a_sample_that_asks_once_and_gives_up(play):
    nobody = to_guest(RESOLVER, icmp(3, 3, bytes(4) + ask("c2.example")[14:]))
    assert play(policy(), ask("c2.example"), nobody)["codes"] == {"no_resolver"}


def test_a_dead_router_beside_a_resolver_that_works(play):
    local = "192.168.101.53"
    result = play(policy("resolver") + f"resolver = {local}\n", ask("c2.example", local),
                  to_guest(local, udp(5000, 53, dns("c2.example", WEB))), *[arp(ROUTER)] * 3)
    assert (result["verdict"], result["codes"]) == ("not analysed", {"no_router"})


def test_a_guest_that_only_asks_dhcpv6(play):
    own = dict(source="fe80::5054:ff:fe00:83", hops=1, to_mac="33:33:00:01:00:02")
    asking = [ip("ff02::2", icmp6(133), **own), ip("ff02::1:2", udp(547, 546, b"\1abc"), **own)]
    result = play(policy(), *asking)
    assert result["codes"] == {"no_address"} and "DHCPv6" in result["reasons"][0]["text"]
    assert not play(policy(), *asking, arp(ROUTER))["codes"]


def test_a_gateway_that_reaches_nothing(tw, lab, report):
    guest = lab.start(controlled.policy().replace(RESOLVER, f"{WEB}:5399"))
    assert "SERVFAIL" in guest.dig("a.read.example")
    guest.fetch("http://a.read.example/")
    tw.stop()
    result = report()
    assert (result["verdict"], result["codes"]) == ("not analysed", {"no_resolver"})
    assert "'upstream'" in result["reasons"][0]["text"]
    assert "a.read.example" not in [host["name"] for host in result["hosts"]]


def test_a_gateway_that_reaches_one_server_of_two(tw, lab, report):
    guest = lab.start(controlled.policy("ports = 80 81"))
    guest.fetch("http://a.read.example:81/", "http://b.read.example:81/", "http://a.read.example/")
    tw.stop()
    result = report()
    assert result["verdict"] == "no red flags"
    assert [host["name"] for host in result["hosts"] if host["name"]] == ["a.read.example"]


def test_the_guests_address_does_not_hide_that_it_never_had_it(report, capture):
    chatter = ip("ff02::2", icmp6(133), "fe80::5054:ff:fe00:83", to_mac="33:33:00:00:00:02")
    result = report(capture([battery.dhcp(), chatter]), "--guest", GUEST)
    assert result["verdict"] == "not analysed" and "'dhcp = " in result["reasons"][0]["text"]
    leased = "192.168.101.175"
    path = capture([battery.dhcp(), acknowledgement(leased), chatter, ip(WEB, tcp(4444), leased)])
    result = report(path, "--guest", GUEST, "--fail-on", "findings", status=4)
    assert result["codes"] == {"no_address"}
    assert all(address in result["reasons"][0]["text"] for address in (GUEST, leased))
    assert "no_address" not in report(path, "--guest", leased)["codes"]
