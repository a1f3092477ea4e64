"""A frame that passed, to an address beyond the link, always makes a destination."""
import ipaddress
import itertools
import random
import struct

import pytest

import battery
from battery import NIC, POLICY, WEB
from messages import connection, dns
from network import ROUTER_MAC, sh
from packets import (ACK, BROADCAST, GUEST, GUEST6, arp_to_guest, bootp, discovery, ether,
                     extension, icmp, icmp6, ip, packed, tcp, to_guest, udp)
from story import request

MACS = [ROUTER_MAC, BROADCAST, "01:00:5e:7f:ff:fa", battery.ALL_NODES]
GET = b"GET / HTTP/1.1\r\nHost: hidden.example\r\n\r\n"


def refusal(address, datagram, cargo=b""):
    quote = bytes(4) + datagram[14:] + cargo
    return icmp6(1, quote) if ":" in address else icmp(3, 3, quote)


def disguises(address):
    """For each noise rule, what it looks for: the frames before, and then (protocol, bytes)."""
    reply = to_guest(address, udp(5000, 1900))
    call = ip(address, udp(1900, 5000), to_mac=BROADCAST)
    yield [], udp(67, 68, bootp())
    yield [], udp(68, 67, bootp(2))
    for port in (137, 138, 547, 1900, 3702, 5353, 5355):
        yield [], udp(port, port, dns("me.local"))
    for before in ([], [(True, call)], [(True, call), (False, reply)]):
        yield before, refusal(address, reply)
        yield before, refusal(address, reply, bytes(1200))
    yield [], tcp(50000, 22, ACK, payload=b"data")
    if ":" not in address:
        # A router that does proxy ARP answers for any address.
        answered = [(False, arp_to_guest(sender=address, operation=2, to_mac=battery.GUEST_MAC))]
        yield answered, udp(67, 68, bootp())
        yield [*answered, (True, call), (False, reply)], refusal(address, reply)
        yield from (([], transport) for transport in (icmp(), (2, b"\x22" + bytes(15))))
        return
    for kind in (130, 131, 132, 133, 134, 143):
        yield [], icmp6(kind, bytes(20))
        yield [], extension(0, icmp6(kind, bytes(20)), b"\5\2\0\0\1\0")
    for kind, about in itertools.product((135, 136), (GUEST6, "fe80::1")):
        yield [], discovery(kind, about)


def attempts():
    """Every disguise in every envelope, each to its own address. Some look like broadcasts."""
    chance = random.Random(1)
    for network in ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.128/25", "2001:db8:1::/116"):
        addresses = [str(address) for address in ipaddress.ip_network(network)]
        shapes = list(itertools.product(range(len(list(disguises(addresses[0])))), MACS, (1, 255)))
        chance.shuffle(shapes)
        for address, (number, mac, hops) in zip(reversed(addresses), shapes):
            before, transport = list(disguises(address))[number]
            yield address, before, ip(address, transport, hops=hops, to_mac=mac)


@pytest.mark.parametrize("policy", [POLICY, None], ids=["contained", "observed"])
def test_no_noise_rule_hides_what_the_far_side_received(tw, wire, contain, report, folder, policy):
    if policy:
        contain(policy)
    else:
        tw.start(nic=NIC)
    received = set()
    for address, before, frame in attempts():
        for from_guest, earlier in before:
            wire.passes(earlier, from_guest)
        if wire.passes(frame):
            received.add(address)
    tw.stop()
    assert len(received) > 100 if policy else len(received) == len(list(attempts()))
    tw("export", "vm", "--pcap", folder / "all.pcap")
    for source in (["vm"], [folder / "all.pcap", "--guest", battery.GUEST_MAC]):
        shown = {row["address"] for row in report(*source)["destinations"]
                 if row["action"] != "blocked" and row["frames_from_guest"]}
        assert not received - shown


def test_data_in_icmp_errors_is_an_upload(tw, wire, contain, report):
    contain(POLICY)
    wire.passes(ip(WEB, udp(1900, 5000), to_mac=BROADCAST))
    error = ip(WEB, refusal(WEB, to_guest(WEB, udp(5000, 1900)), bytes(1200)))
    assert all(wire.passes(error) for _ in range(1000))
    tw.stop()
    result = report()
    assert "upload" in result["kinds"] and result["verdict"] != "no red flags"
    assert [host["address"] for host in result["hosts"]] == [WEB]


def test_data_in_refusals_of_real_replies_is_an_upload(report, story):
    story.look_up("c2.example").add(ip(WEB, udp(443, 5000)))
    reply = to_guest(WEB, udp(5000, 443, b"."))
    story.add(*[reply, ip(WEB, refusal(WEB, reply, bytes(1200)))] * 1000)
    assert report(*story.save())["kinds"] == ["upload"]


def test_an_address_that_proxy_arp_answers_for_is_still_bare(report, story):
    story.add(arp_to_guest(sender=WEB, operation=2, to_mac=battery.GUEST_MAC))
    assert report(*story.talk(WEB, 443, b"hello", b"hi").save())["kinds"] == ["bare_address"]


def test_a_stray_frame_does_not_make_the_guests_own_connection_inbound(report, story):
    story.look_up("c2.example").add(ip(WEB, tcp(44444, 20000, ACK)),
                                    to_guest(WEB, tcp(20000, 44444, ACK)),
                                    *connection(WEB, 44444, bytes(1 << 20), 20000))
    result = report(*story.save())
    assert result["kinds"] == ["upload", "unusual_port"]
    assert "on port 44444" in result["findings"][1]["text"]


def test_nor_does_it_make_the_connection_older_than_the_run(report, story):
    story.add(ip(WEB, tcp(443, 40000, ACK))).talk(WEB, 443, b"hello", b"hi")
    assert report(*story.save())["kinds"] == ["bare_address"]


def test_a_scan_does_not_swallow_a_host_that_data_passed_to_or_from(report, new_story):
    pushed, spread = new_story("pushed"), new_story("spread")
    pushed.talk(WEB, 4444, b"", bytes(5000))
    pushed.add(*(ip(f"203.0.113.{number}", tcp(4444)) for number in range(100, 112)))
    spread.add(*(ip(WEB, udp(port, payload=bytes(1000))) for port in range(2140, 2160)))
    for one, kinds in ((pushed, ["unusual_port", "bare_address", "scan"]), (spread, ["scan"])):
        result = report(*one.save())
        assert result["kinds"] == kinds and [host["address"] for host in result["hosts"]] == [WEB]


def test_the_text_has_every_host(tw, story):
    for number in range(100):
        story.fetch(f"host{number}.example", address=f"198.51.100.{number + 1}")
    hosts = tw("report", *story.save()).stdout.split("Hosts that data went to")[1].split("\n\n")[0]
    assert all(f"host{number}.example" in hosts for number in range(100))


def test_an_answer_that_is_not_http_is_not_passed_over(report, story):
    story.look_up("a.example").talk(WEB, 80, request("a.example"), b"\x7fELF" + bytes(500))
    assert report(*story.save(), "--fail-on", "findings", status=4)["codes"] == {"undecoded"}


def test_nor_is_the_rest_of_an_answer_from_before_the_capture_taken_for_one(report, story):
    story.look_up("a.example").add(ip(WEB, tcp(80, 40001, ACK, 1, request("a.example"))),
                                   to_guest(WEB, tcp(40001, 80, ACK, 9, bytes(500))))
    assert report(*story.save())["verdict"] == "no red flags"


@pytest.mark.parametrize("frame", [
    ip(WEB, (17, bytes(1000)), fragment=battery.MORE | 100), to_guest(WEB, (132, GET)),
    ether(len(GET) + 6, b"\1\2\3\0\0\x0c" + GET)], ids=["fragment", "inbound", "LLC"])
def test_more_that_is_not_decoded(report, story, frame):
    result = report(story.look_up("a.example").add(frame).save()[0], "--guest", battery.GUEST_MAC)
    assert result["totals"]["frames_undecoded"] == 1 and result["codes"] == {"undecoded"}


def wrapped(kind, header):
    return lambda frame: ether(kind(frame), header(frame) + frame[14:])


WRAPPINGS = {
    "MPLS": (1, wrapped(lambda _: 0x8847, lambda _: bytes.fromhex("00010040 00020140"))),
    "PPPoE": (1, wrapped(lambda _: 0x8864,
                         lambda frame: struct.pack("!BBHHH", 0x11, 0, 1, len(frame) - 12, 0x21))),
    "SNAP": (1, wrapped(lambda frame: len(frame) - 6, lambda _: bytes.fromhex("aaaa030000000800"))),
    "PPP": (9, lambda frame: b"\xff\x03\0\x21" + frame[14:]),
    "PPP with direction": (204, lambda frame: b"\1\xff\x03\0\x21" + frame[14:]),
    "NFLOG": (239, lambda frame: b"\2\0\0\0" + struct.pack("=HH", len(frame) - 10, 9) + frame[14:]
              + bytes(-(len(frame) - 14) % 4)),
}


@pytest.mark.parametrize("name", WRAPPINGS)
def test_a_wrapping_hides_no_name(report, capture, name):
    link, wrap = WRAPPINGS[name]
    path = capture(map(wrap, connection(WEB, 80, GET)), link=link)
    result = report(path)
    theirs = sh("tshark", "-r", path, "-T", "fields", "-e", "http.host").split()
    assert result["names"] == theirs == ["hidden.example"]
    assert not result["totals"]["frames_undecoded"]


@pytest.mark.parametrize("frame", [
    ether(0x88B5, GET), ether(0x8847, b"\0\1\1\x40" + b"\xf0" * 40), ether(len(GET), GET),
    ip("10.0.0.9", (132, GET)), ip(WEB, udp(80, payload=GET))[:30],
    ether(0x8035, packed(GUEST) * 100)], ids=["type", "MPLS", "LLC", "SCTP", "short", "RARP"])
def test_a_frame_that_is_not_decoded_keeps_a_capture_from_being_clean(report, capture, frame):
    result = report(capture([frame]), "--fail-on", "findings", status=4)
    assert result["totals"]["frames_undecoded"] == 1
    assert result["verdict"] == "needs a look" and result["codes"] == {"undecoded"}
