"""Guests with very many rules share a host with a small one, and nobody loses the network."""
import ipaddress
import time

import pytest

import load
import network
from battery import NIC, POLICY
from network import wait_until

pytestmark = pytest.mark.once
LARGE = [f"large{number}" for number in range(4)]


def large_policy(port):
    first = ipaddress.ip_address("2001:db8:1::")
    return "[egress]\nmode = internet\nipv6 = on\n" + "".join(
        f"deny = tcp [{first + number}]:{port}\n" for number in range(load.size(2000, 49000)))


@pytest.mark.parametrize("change", ["address", "reload"])
def test_a_change_of_the_rules_cuts_nobody(tw, wire, contain, make_tap, folder, change):
    def cuts():
        return {name: len(bundle.events("lease_lapsed") + bundle.events("lease_withdrawn"))
                for name, bundle in bundles.items()}

    (folder / "large").write_text(large_policy(80))
    for name in LARGE:
        make_tap(name)
        tw.record("--policy", folder / "large", name=name, nic=NIC.replace("tap0", name))
    contain(POLICY)
    bundles = {name: tw.bundles(name)[0] for name in LARGE + ["vm"]}
    at_start = cuts()
    with load.Guest(wire) as guest:
        began = time.monotonic()
        if change == "address":
            network.ip("address add 192.0.2.1/27 dev br0")
            wait_until(lambda: all(bundle.events("host_prefixes_changed")
                                   for bundle in bundles.values()), "the change", 120)
        else:
            (folder / "other").write_text(large_policy(81))
            tw("reload", LARGE[0], "--policy", folder / "other")
        # Each answers once it has finished with the change.
        for name in bundles:
            tw("label", name, "changed=yes")
        took = time.monotonic() - began
    lost = (guest.sent + 1) // 2 - len(guest.passed)
    print(f"{change}: {took:.1f} s, {lost} frames lost, cuts before {at_start}, after {cuts()}")
    assert not any(cuts().values()) and not lost
    tw("firewall", "verify")
