"""A changed host address replaces a few small sets, and the rules then decide as if loaded anew."""
import itertools
import json
import re

import network
from battery import WEB
from network import sh, wait_until
from packets import ACK, SYN, ip, tcp, to_guest, udp

POLICY = """[egress]
mode = internet
ipv6 = on
allow = any [64:ff9b::]/96
allow = any 198.51.100.0/24
allow = tcp 198.51.100.1:443
allow = udp 198.51.100.64/26
allow = any 198.51.100.70
deny = any 198.51.100.128/25 label=own
allow = any 192.0.2.0/29
allow = tcp [2001:db8:1::]/64:443
"""
ADDRESSES = ["198.51.100.1", "198.51.100.2", "198.51.100.65", "198.51.100.70", "198.51.100.71",
             "198.51.100.129", "198.51.100.200", "192.0.2.3", "192.0.2.9", "192.0.2.200",
             "2001:db8:1::1", "2001:db8:1::2", "2001:db8:2::2", "64:ff9b::c633:6401",
             "64:ff9b::c633:6441", "64:ff9b::c000:209", "64:ff9b::c000:2c8"]
# With the same length as one of the operator's prefixes, a longer, a shorter, and a new one.
CHANGES = ["address add 198.51.100.1/24 dev br0", "route add 198.51.100.64/26 dev br0",
           "address add 198.51.100.70/32 dev br0", "address add 198.51.100.129/25 dev br0",
           "route add 192.0.2.0/27 dev br0", "route add 2001:db8:1::/64 dev lo",
           "address del 198.51.100.1/24 dev br0", "route del 192.0.2.0/27 dev br0"]


def change_host(tw, command):
    [bundle] = tw.bundles()
    before = len(bundle.events("host_prefixes_changed"))
    network.ip(command)
    wait_until(lambda: len(bundle.events("host_prefixes_changed")) > before)


def maps():
    """By name, with the handle that a map keeps for as long as it is not made anew."""
    listing = sh("nft", "--handle", "list", "ruleset")
    return dict(re.findall(r"(?m)^\s*map (\S+) { # handle (\d+)", listing))


def test_the_rules_decide_and_count_as_policy_explain_says(tw, wire, contain, folder):
    targets = list(itertools.product(ADDRESSES, [("tcp", 443), ("tcp", 80), ("udp", 9)]))
    words = [word for address, (kind, port) in targets
             for word in (kind, f"[{address}]:{port}" if ":" in address else f"{address}:{port}")]
    network.sysctl("net/ipv6/conf/lo/disable_ipv6", 0)
    network.ip("link set lo up")
    contain(POLICY)
    first = maps()
    for command in CHANGES:
        change_host(tw, command)
        answers = [json.loads(line) for line in tw("policy", "explain", "--json", folder / "policy",
                                                   *words).stdout.splitlines()]
        expected = tw.denials()
        for (address, (kind, port)), answer in zip(targets, answers, strict=True):
            frame = ip(address, tcp(port) if kind == "tcp" else udp(port))
            assert wire.passes(frame) == (answer["decision"] == "allow"), (command, answer)
            expected[answer["label"]] += answer["decision"] != "allow"
        assert tw.denials() == expected, command
        tw("firewall", "verify", "vm")
    assert expected["host"] and expected["on_link"] and expected["embedded_ipv4"]
    assert first and first.items() <= maps().items()
    # Those in force, and those that the last change left to packets in flight.
    assert len({re.search(r"_host\d+", name)[0] for name in maps().keys() - first.keys()}) == 2
    sh("nft", "-c", "-f", "-", input=sh("nft", "list", "ruleset"))
    tw("reload", "vm")
    change_host(tw, f"address add {WEB}/32 dev br0")
    assert not wire.passes(ip(WEB, tcp(443)))
    tw("firewall", "verify", "vm")
    assert tw.stop().manifest["policy"]["network_cuts"] == 0


def test_flows_to_a_new_host_address_are_revoked(tw, wire, contain):
    def answer(address):
        return to_guest(address, tcp(40000, 443, SYN | ACK))

    contain("[egress]\nmode = internet\n")
    for address in (WEB, "192.0.2.9"):
        assert wire.passes(ip(address, tcp(443))) and wire.passes(answer(address), False)
    change_host(tw, f"address add {WEB}/32 dev br0")
    assert not wire.passes(answer(WEB), False) and wire.passes(answer("192.0.2.9"), False)
