"""Runs inside a guest on one of Debian's kernels: a simulation, whose rules catch connections."""
import json
import pathlib
import socket

import network
from battery import WEB
from network import GUEST_MAC, sh
from old_kernel import attempt, ok, status, stop, tw
from packets import bootp

GATEWAY, GUEST = "198.18.0.1", "198.18.0.10"
START = ["start", "--name", "vm", "--policy", "/tmp/policy", "--ring-size", "1MiB", "--interface",
         f"tap0,mac={GUEST_MAC},ip={GUEST}"]


def ask(guest, kind, address, data):
    with guest.entered(), socket.socket(type=kind) as wire:
        wire.settimeout(60)
        wire.connect(address)
        wire.send(data)
        return wire.recv(1000)


def lease(guest):
    with guest.entered(), socket.socket(type=socket.SOCK_DGRAM) as wire:
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        wire.bind(("", 68))
        wire.settimeout(60)
        wire.sendto(bootp(1, GUEST_MAC)[:240] + bytes([53, 1, 1, 255]), ("255.255.255.255", 67))
        assert socket.inet_ntoa(wire.recv(1000)[16:20]) == GUEST
        sh("ip", "address", "add", f"{GUEST}/24", "dev", "eth0")
        sh("ip", "route", "add", "default", "via", GATEWAY)


def answer(guest):
    assert b"200 OK" in ask(guest, socket.SOCK_STREAM, (WEB, 81), b"GET / HTTP/1.0\r\n\r\n")
    assert len(ask(guest, socket.SOCK_DGRAM, (WEB, 123), b"\x23" + bytes(47))) == 48


def reload(guest):
    tw("reload", "vm")
    tw("firewall", "verify", "vm")
    answer(guest)


def report(_):
    assert stop()["completeness"] == "complete"
    found = json.loads(tw("report", "vm", "--json"))
    assert found["counters"]["compared"] and not found["counters"]["disagreements"], found
    assert [(row["address"], row["simulated"]) for row in found["http"]] == [(WEB, True)]


def open_vswitch(_):
    network.ip("link set tap0 nomaster")
    sh("ovs-dpctl", "add-dp", "dp0", "tap0")
    refusal = attempt(*START)
    assert refusal.returncode == 2 and "Open vSwitch" in refusal.stderr, refusal


STEPS = [lease, answer, reload, report, open_vswitch]

if __name__ == "__main__":
    network.sysctl("net/ipv6/conf/default/disable_ipv6", 1)
    inside = network.Namespace()
    network.ip("link set lo up", "link add br0 up type bridge", f"address add {GATEWAY}/24 dev br0",
               f"link add tap0 up master br0 type veth peer name eth0 address {GUEST_MAC} "
               f"netns {inside.path}")
    with inside.entered():
        network.ip("link set eth0 up")
    pathlib.Path("/tmp/policy").write_text("[egress]\nmode = simulated\n")
    tw(*START)
    network.wait_until(lambda: status()["policy"]["network_open"])
    for step in STEPS:
        step(inside)
        ok(step.__name__)
