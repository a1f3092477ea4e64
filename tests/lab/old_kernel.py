"""Runs inside a guest on one of Debian's kernels. On the older ones a chain cannot name an absent
link, or a table cannot be both owned and persistent. Prints "ok NAME" for each step that holds."""
import json
import os
import pathlib
import re
import socket
import subprocess
import time

import battery
import leasing
import rulesets
from battery import FORGE, NIC, POLICY, WEB
from network import GUEST_MAC, ROUTER_MAC, Tap, sh, sysctl, wait_until
from packets import GUEST, ROUTER, ip, tcp, udp
from product import Process

VERSION = tuple(map(int, re.match(r"(\d+)\.(\d+)", os.uname().release).groups()))
FLUSH_PROOF, HOOKS_BY_NAME = VERSION >= (6, 9), VERSION >= (6, 16)
ALLOWED, DENIED = ip(WEB, tcp(443)), ip(FORGE, tcp(22))
START = ["start", "--name", "vm", "--policy", "/tmp/policy", "--ring-size", "1MiB", "--grace", "1h"]


def tw(*args):
    return sh("tapwitness", "--state", "/tmp/state", *args)


def attempt(*args):
    return subprocess.run(["tapwitness", "--state", "/tmp/state", *args], capture_output=True,
                          text=True)


def status():
    return json.loads(tw("status", "vm", "--json"))["runs"][0]


def start(nic=NIC):
    tw(*START, "--interface", nic)
    return Process(status()["pid"])


def stop():
    path = attempt("stop", "vm").stdout.strip()
    tw("verify", path)
    return json.loads(pathlib.Path(path, "manifest.json").read_text())


def ok(name):
    print("ok", name, flush=True)


def flush():
    sh("nft", "flush ruleset")


def insert_accept():
    try:
        rulesets.change("insert", "rule", chain="nic0_from", expr=[{"accept": None}])
    except AssertionError as refusal:
        assert FLUSH_PROOF and "not permitted" in str(refusal), refusal


def bridged():
    wire = battery.Wire()
    sh("nft", "-c", "-f", "-", input=tw("firewall", "render", "--policy", "/tmp/policy"))
    supervisor = start()
    policy = status()["policy"]
    assert (policy["flush_proof"], policy["hooks_by_name"]) == (FLUSH_PROOF, HOOKS_BY_NAME)
    assert status()["capture"] == "inline", status()["capture_reason"]
    ok("fallback")

    for _ in range(2):
        with supervisor.frozen():
            if hasattr(wire, "tap"):
                wire.tap.close()
            wire.plug(Tap())
            assert not wire.passes(DENIED)
            if not HOOKS_BY_NAME:
                assert not wire.passes(ALLOWED) and not wire.passes(battery.arp_to_guest(), False)
        wait_until(lambda: wire.passes(ALLOWED))
        assert not wire.passes(DENIED)
    ok("held closed before its chains")

    wrong = battery.run(wire, lambda: battery.denials(status()["policy"]))
    assert not wrong, wrong
    tw("reload", "vm")
    tw("firewall", "verify", "vm")
    assert "rules_removed" not in str(status()["gaps"])
    ok("battery")

    for change in (flush, insert_accept):
        with supervisor.frozen():
            change()
            assert wire.passes(DENIED) != FLUSH_PROOF
            if not FLUSH_PROOF:
                assert attempt("firewall", "verify", "vm").returncode == 3
        wait_until(lambda: not wire.passes(DENIED) and wire.passes(ALLOWED))
        tw("firewall", "verify", "vm")
    manifest = stop()
    assert ("rules_removed" in [gap["cause"] for gap in manifest["gaps"]]) != FLUSH_PROOF
    assert manifest["policy"]["dropped"]["vlan"] == 5
    ok("flush")

    supervisor = start()
    wait_until(lambda: wire.passes(ALLOWED))
    supervisor.kill()
    time.sleep(3)
    assert not wire.passes(ALLOWED)
    wire.tap.close()
    tw("cleanup")
    assert sh("nft", "list", "ruleset") == ""
    wire.close()
    ok("lease")


def address_from_dhcp():
    sh("ip", "link", "del", "br0")
    wire = battery.Wire(Tap())
    first, second = leasing.call_from(GUEST), leasing.call_from(leasing.NEXT)
    sh("nft", "-c", "-f", "-",
       input=tw("firewall", "render", "--policy", "/tmp/policy", "--interface", leasing.NIC))
    supervisor = start(leasing.NIC)
    wrong = battery.run(wire, lambda: battery.denials(status()["policy"]), leasing.CASES)
    assert not wrong, wrong
    assert wire.passes(leasing.answer(leasing.NEXT), False)
    wait_until(lambda: not wire.passes(first))
    with supervisor.frozen():
        flush()
    wait_until(lambda: not wire.passes(first) and wire.passes(second))
    tw("firewall", "verify", "vm")
    assert wire.passes(ip(WEB, tcp(444), leasing.NEXT))
    wire.tap.close()
    assert stop()["interfaces"][0]["dhcp_address"] == leasing.NEXT
    rows = json.loads(attempt("report", "vm", "--json").stdout)["destinations"]
    assert [row["action"] for row in rows if row["port"] == 444] == ["allowed"], rows
    wire.close()
    ok("dhcp")


def routed():
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(("", 9))

    def arrives(tap):
        tap.write(ip(ROUTER, udp(9)))
        try:
            return bool(server.recv(100, socket.MSG_DONTWAIT))
        except BlockingIOError:
            return False

    with start().frozen():
        tap = Tap()
        sh("ip", "link", "set", "tap0", "address", ROUTER_MAC)
        sh("ip", "address", "add", ROUTER, "peer", GUEST, "dev", "tap0")
        assert not arrives(tap)
    wait_until(lambda: status()["policy"]["network_open"])
    assert not arrives(tap)
    stop()
    tw("firewall", "remove", "vm")
    assert arrives(tap)
    tap.close()
    ok("routed")


def proxmox_guest():
    """Proxmox's own kernels are of this kind."""
    os.makedirs("/tmp/pve/qemu-server")
    pathlib.Path("/tmp/pve/qemu-server/830.conf").write_text(f"net0: virtio={GUEST_MAC},bridge=br0")
    pathlib.Path("/tmp/conf").write_text("[proxmox]\nconfig_dir = pve\n[guest 830]\n"
                                         "policy = policy\nring_size = 1MiB\n")
    sh("ip", "link", "del", "br0")
    wire = battery.Wire()
    hook = ["--config", "/tmp/conf", "hook", "proxmox", "830"]
    tw(*hook, "pre-start")
    wire.plug(first := Tap("tap830i0"))
    wait_until(lambda: wire.passes(ALLOWED))
    assert not wire.passes(DENIED)
    wire.plug(other := Tap("tap8300i0"))
    assert wire.passes(DENIED)
    wire.plug(hot_plugged := Tap("tap830i1"))
    assert not wire.passes(ALLOWED)
    [rules] = pathlib.Path("/tmp/state").glob("evidence/830/*/ruleset.nft")
    sh("nft", "-c", "-f", "-", input=rules.read_text().replace("tapwitness_", "copy_"))
    for tap in (first, other, hot_plugged, wire):
        tap.close()
    tw(*hook, "post-stop")
    assert sh("nft", "list", "ruleset") == ""
    ok("proxmox")


def open_vswitch():
    sh("ovs-dpctl", "add-dp", "dp0")
    if HOOKS_BY_NAME:
        start()
    else:
        refusal = attempt(*START, "--interface", NIC)
        assert refusal.returncode == 1 and "Open vSwitch" in refusal.stderr, refusal
        assert sh("nft", "list", "ruleset") == ""
    wire = battery.Wire.__new__(battery.Wire)
    wire.tap, wire.far = Tap(), Tap("wire1")
    sh("ovs-dpctl", "add-if", "dp0", "tap0", "wire1")
    for source, target in ((1, 2), (2, 1)):
        sh("ovs-dpctl", "add-flow", "dp0", f"in_port({source}),eth()", target)
    if HOOKS_BY_NAME:
        assert not wire.passes(DENIED)
        wait_until(lambda: status()["policy"]["network_open"])
        stop()
        tw("firewall", "remove", "vm")
    assert wire.passes(DENIED)
    start()
    wrong = battery.run(wire)
    assert not wrong, wrong
    assert stop()["completeness"] == "complete"
    ok("open vswitch")


if __name__ == "__main__":
    print("kernel", os.uname().release, flush=True)
    sysctl("net/ipv6/conf/default/disable_ipv6", 1)
    pathlib.Path("/tmp/policy").write_text(POLICY)
    bridged()
    address_from_dhcp()
    routed()
    proxmox_guest()
    open_vswitch()
