"""Runs inside a guest, whose kernel has tc's policer. Prints "ok NAME" for each step that holds."""
import contextlib
import itertools
import json
import pathlib
import subprocess
import tempfile

import battery
import forge
import product
import recorded
from battery import FORGE, NIC, POLICY, WEB
from network import Namespace, Tap, sh, wait_until
from packets import ip, tcp, udp

ALLOWED, DENIED = ip(WEB, udp(9, payload=bytes(900))), ip(FORGE, udp(9, payload=bytes(900)))
POLICE = "police rate {} burst {} mtu 64kb drop flowid :1"
PROXMOX = "prio 50 basic " + POLICE
LIBVIRT = "protocol all u32 match u32 0 0 " + POLICE


def tc(words):
    return sh("tc", *words.split())


def limit(form, rate, burst="10kb"):
    if "ingress" in tc("qdisc show dev tap0"):
        tc("qdisc del dev tap0 ingress")
    tc("qdisc add dev tap0 handle ffff: ingress")
    tc("filter add dev tap0 parent ffff: " + form.format(rate, burst))


def ingress_counts():
    return json.loads(tc("-s -j qdisc show dev tap0 ingress"))[0]


def start(tw, *args):
    (tw.folder / "policy").write_text(POLICY)
    supervisor = tw.start("--policy", tw.folder / "policy", *args, nic=NIC)
    wait_until(lambda: tw.status()["policy"]["network_open"])
    return supervisor


def send(wire, frames):
    for data in frames:
        wire.tap.write(data)


def counters(tw):
    tw("stop", "vm", status=None)
    tw("firewall", "remove", "vm")
    result = tw.json("report", "vm")["counters"]
    assert result["compared"], result
    return result


def a_counter_that_spells_bpf(tw, wire):
    limit(PROXMOX, "10gbit", "10mb")
    wanted = int.from_bytes(b"bpf\0", "little")
    wire.tap.write(ALLOWED)
    overhead = ingress_counts()["bytes"] - len(ALLOWED)
    left = wanted - len(ALLOWED) - overhead
    sizes = [left // 120] * 119 + [left // 120 + left % 120]
    send(wire, [ALLOWED.ljust(size - overhead, b"\0") for size in sizes])
    assert f"Sent {wanted} bytes" in tc("-s filter show dev tap0 ingress")
    start(tw)
    assert not counters(tw)["disagreements"]


def its_drops_are_counted(tw, wire):
    tc("qdisc add dev tap0 root handle 1: htb default 1")
    tc("class add dev tap0 parent 1: classid 1:1 htb rate 8kbit burst 10kb")
    for form in (PROXMOX, LIBVIRT):
        limit(form, "8kbit")
        send(wire, [ALLOWED] * 50)
        before = ingress_counts()["drops"]
        start(tw)
        send(wire, [DENIED] * 200)
        dropped = ingress_counts()["drops"] - before
        assert before and dropped > 100
        result = counters(tw)
        assert (result["dropped_by_tc"], result["disagreements"]) == (dropped, []), result
        assert tw.bundles()[-1].nic["frames_from_guest"] == 200
    text = " ".join(tw("report", "vm").stdout.split())
    assert f"agree; a rate limiter dropped {dropped} " in text, text


def it_excuses_no_more_than_it_dropped(tw, wire):
    limit(PROXMOX, "8kbit")
    start(tw)
    send(wire, [DENIED] * 100)
    assert not counters(tw)["disagreements"]
    bundle = tw.bundles()[-1]
    manifest = bundle.manifest
    [rule] = [rule for rule in manifest["policy"]["rules"] if rule["packets"]]
    rule["packets"] -= 1
    forge.reseal(tw, bundle, manifest)
    assert counters(tw)["disagreements"] == [
        {"counter": "built-in private", "report": 100, "kernel": rule["packets"]}]

    limit(PROXMOX, "8kbit")
    start(tw, "--filter", "arp")
    send(wire, [DENIED] * 100)
    reached = 100 - ingress_counts()["drops"]
    assert counters(tw)["blocked_but_not_captured"] == reached > 0


def a_datagram_that_lost_its_first_fragment(tw, wire):
    limit("protocol ip u32 match u16 0x2000 0x3fff at 6 " + POLICE, "8kbit")
    start(tw)
    for ident in range(1, 51):
        send(wire, [ip(WEB, udp(9, payload=bytes(904)), fragment=0x2000, ident=ident),
                    ip(WEB, (17, bytes(48)), fragment=114, ident=ident)])
    assert tw.denials()["fragment"] > 20
    result = counters(tw)
    assert not result["disagreements"] and not result["blocked_but_not_captured"], result


def a_count_that_goes_before_it_is_read(tw, wire):
    limit(PROXMOX, "8kbit")
    send(wire, [ip(WEB, tcp(443))] * 5000)
    supervisor = start(tw)
    with supervisor.frozen():
        send(wire, [DENIED] * 100)
        limit(LIBVIRT, "8kbit")
    wait_until(lambda: tw.bundles()[-1].events("tc_drops_unread"))
    with supervisor.frozen():
        send(wire, [DENIED] * 100)
        wire.tap.close()
    assert supervisor.ended(60)
    assert len(tw.bundles()[-1].events("tc_drops_unread")) == 2
    assert not counters(tw)["disagreements"]


def a_redirect_behind_a_policer_is_refused(tw, wire):
    (tw.folder / "policy").write_text(POLICY)
    for classifier in ("basic", "matchall", "flower", "handle 1 fw", "u32 match u32 0 0"):
        limit(f"protocol all {classifier} action police rate {{}} burst {{}} pipe "
              "action mirred egress redirect dev wire0", "8kbit")
        assert "redirects" in tw("start", "--name", "vm", "--interface", NIC, "--policy",
                                 tw.folder / "policy", status=1).stderr


def as_proxmox_does(rate=None):
    """Its deletions may fail, and its additions may not."""
    for kind in ("ingress", "root"):
        subprocess.run(f"tc qdisc del dev tap0 {kind}".split(), capture_output=True)
    if rate:
        tc("qdisc add dev tap0 root handle 1: htb default 1")
        tc(f"class add dev tap0 parent 1: classid 1:1 htb rate {rate} burst 10kb")
        tc("qdisc add dev tap0 handle ffff: ingress")
        tc("filter add dev tap0 parent ffff: " + PROXMOX.format(rate, "10kb"))


def set_changed_and_lifted_during_the_run(tw, wire):
    passed = {True: [], False: []}
    serial = itertools.count()

    def passes(from_guest=True):
        number = next(serial)
        arrived = wire.passes(recorded.allowed(number, bytes(900 * from_guest), from_guest),
                              from_guest)
        passed[from_guest] += [number] * arrived
        return arrived

    supervisor = start(tw, "--capture", "inline")
    for rate in ("8kbit", "16kbit", None):
        with supervisor.frozen():
            as_proxmox_does(rate)
            passes(), passes(False)
        wait_until(passes)
        wait_until(lambda: tw.status()["policy"]["network_open"])
        assert passes(False)
        assert all([passes() for _ in range(60)]) == (rate is None)
    assert not counters(tw)["disagreements"]
    bundle = tw.bundles()[-1]
    assert bundle.manifest["completeness"] == "complete", bundle.manifest["gaps"]
    assert all(set(passed[way]) <= set(recorded.numbers([bundle], way)) for way in passed)
    assert "ingress" not in tc("qdisc show dev tap0")


def a_killed_runs_program_is_not_left_behind(tw, wire):
    for words in (["--capture", "inline"], ["--capture", "passive"]):
        start(tw).kill()
        start(tw, *words)
        assert wire.passes(ALLOWED)
        tw("stop", "vm")
    start(tw).kill()
    tw("firewall", "remove", "vm")
    assert wire.passes(DENIED)


STEPS = [a_counter_that_spells_bpf, its_drops_are_counted, it_excuses_no_more_than_it_dropped,
         a_datagram_that_lost_its_first_fragment, a_count_that_goes_before_it_is_read,
         a_redirect_behind_a_policer_is_refused, set_changed_and_lifted_during_the_run,
         a_killed_runs_program_is_not_left_behind]

if __name__ == "__main__":
    for step in STEPS:
        folder = pathlib.Path(tempfile.mkdtemp())
        folder.chmod(0o755)
        with Namespace().entered(), contextlib.closing(
                product.Tapwitness(pathlib.Path("/tools"), folder)) as driver:
            step(driver, battery.Wire(Tap()))
        print("ok", step.__name__, flush=True)
