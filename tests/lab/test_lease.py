"""No recorder, no network; and what becomes of the rules when a run ends or dies."""
import json
import time

import pytest

import battery
import network
import rulesets
from battery import FORGE, NIC, POLICY, WEB
from network import sh, wait_until
from packets import ip, tcp, udp
from rulesets import tables

ALLOWED, DENIED = ip(WEB, tcp(443)), ip(FORGE, tcp(22))
# The lease is at most 2.75 s. Sleeping past it is the point: it must end with no help from us.
PROMISED = 3


def link(name="tap0"):
    return json.loads(sh("ip", "-j", "link", "show", name))[0]


def force_up(wire):
    wire.tap.set_up()
    wire.plug(wire.tap)


def test_a_tap_is_closed_from_its_birth_until_the_ring_is_on_it(tw, make_tap, contain, cleanup):
    wire = battery.Wire()
    cleanup.callback(wire.close)
    supervisor = contain(POLICY, "--grace", "1m")
    for _ in range(2):
        with supervisor.frozen():
            if hasattr(wire, "tap"):
                wire.tap.close()
            wire.plug(make_tap())
            assert not wire.passes(ALLOWED)
        wait_until(lambda: wire.passes(ALLOWED))
        assert not wire.passes(DENIED)
    assert tw.denials()["no_lease"] >= 2
    wire.tap.close()
    assert tw.stop().nic["frames_held"]["from_guest"] >= 2
    assert tables() == [] and not list((tw.state / "run").iterdir())


def test_the_lease_does_not_flicker(tw, wire, contain):
    contain(POLICY, "--rollover", "1s")
    sent = 0
    while len(tw.bundles()) < 5:
        assert wire.passes(ALLOWED)
        sent += 1
        time.sleep(0.001)
    tw.stop()
    policies = [bundle.check().manifest["policy"] for bundle in tw.bundles()]
    assert sum(r["packets"] for p in policies for r in p["rules"]) == sent
    assert all((bundle.path / "policy.conf").read_text() == POLICY for bundle in tw.bundles())
    assert sum(policy["network_cuts"] for policy in policies) == 0


@pytest.mark.parametrize("role, cause", [("recorder", "recorder_silent"),
                                         ("supervisor", "supervisor_stalled")])
def test_a_frozen_process_closes_the_tap(tw, wire, contain, role, cause):
    contain(POLICY)
    assert wire.passes(ALLOWED)
    with getattr(tw, role)().frozen():
        time.sleep(PROMISED)
        assert not wire.passes(ALLOWED)
    wait_until(lambda: wire.passes(ALLOWED))
    bundle = tw.stop()
    assert bundle.manifest["policy"]["network_cuts"] == 1
    assert len(bundle.events("lease_granted")) == 2
    assert bundle.manifest["policy"]["cut_causes"] == {cause: 1}
    assert (bundle.events("lease_lapsed") + bundle.events("lease_withdrawn"))[0]["reason"] == cause


@pytest.mark.once
@pytest.mark.parametrize("delay", [0.3, 0.55])
def test_a_recorder_frozen_between_renewals_cuts_the_network_once(tw, wire, contain, delay):
    contain(POLICY)
    recorder = tw.recorder()
    assert wire.passes(ALLOWED)
    time.sleep(delay)
    with recorder.frozen():
        time.sleep(PROMISED)
        assert len(tw.bundles()[0].events("lease_granted")) == 1
    wait_until(lambda: wire.passes(ALLOWED))
    assert tw.stop().manifest["policy"]["network_cuts"] == 1


def test_a_killed_recorder_closes_the_tap_until_the_next_one_runs(tw, wire, contain):
    contain(POLICY)
    tw.recorder().kill()
    wait_until(lambda: len(tw.bundles()[0].events("lease_granted")) == 2)
    assert wire.passes(ALLOWED)
    assert tw.stop().events("lease_withdrawn")[0]["reason"] == "recorder_silent"


@pytest.mark.parametrize("rescuer", ["cleanup", "start"])
def test_a_killed_supervisor_leaves_the_tap_closed(tw, wire, contain, rescuer):
    contain(POLICY).kill()
    time.sleep(PROMISED)
    assert not wire.passes(ALLOWED) and "dead" in tw("firewall", "verify", "vm").stdout
    if rescuer == "cleanup":
        tw("cleanup")
        assert "UP" not in link()["flags"]
        assert tables() == [f"tapwitness_closed_{link()['ifindex']}"]
    contain(POLICY)
    wait_until(lambda: wire.passes(ALLOWED))
    assert not wire.passes(DENIED) and len(tables()) == 1
    tw.bundles()[0].check("gaps")


def test_cleanup_leaves_nothing_of_a_dead_run_whose_guest_is_gone(tw, wire, contain):
    contain(POLICY).kill()
    wire.tap.close()
    tw("cleanup")
    assert tables() == [] and not list((tw.state / "run").iterdir())


@pytest.mark.parametrize("on_full, capture", [("cut", "passive"), ("continue", "passive"),
                                              ("continue", "inline")])
def test_at_a_cap(tw, wire, contain, on_full, capture):
    contain(POLICY, "--max-packets", "10KiB", "--capture", capture,
            *["--on-full", on_full] * (on_full != "cut"))
    assert all(wire.passes(ip(WEB, udp(9, payload=bytes(1000)))) for _ in range(20))
    wait_until(lambda: tw.status()["gaps"])
    if on_full == "cut":
        wait_until(lambda: not wire.passes(ALLOWED))
        assert "closed: max_packets or max_serial was reached" in tw("status").stdout
    else:
        time.sleep(PROMISED)
        assert wire.passes(ALLOWED)
    assert tw.stop("gaps").causes() == {"packet_cap"}


def test_a_full_disk_cuts_even_a_quiet_guest_until_there_is_room(tw, wire, small_disk, contain):
    contain(POLICY)
    (small_disk / "filler").write_bytes(bytes(7 << 20))
    with pytest.raises(OSError):
        (small_disk / "more").write_bytes(bytes(1 << 20))
    wait_until(lambda: tw.status()["policy"]["closed_because"] == "disk")
    assert not wire.passes(ALLOWED)
    (small_disk / "filler").unlink()
    wait_until(lambda: wire.passes(ALLOWED))


def test_a_stalled_disk_closes_the_tap_only_once_the_ring_is_full(tw, wire, contain, folder,
                                                                  cleanup):
    def flood_is_cut():
        for _ in range(2000):
            wire.tap.write(bulk)
        return not rulesets.is_leased()

    bulk = ip(FORGE, udp(9, payload=bytes(1400)))
    sh("mkfs.ext4", "-q", folder / "disk", "256M")
    tw.state.mkdir()
    sh("mount", "-o", "loop", folder / "disk", tw.state)
    cleanup.callback(sh, "umount", "--lazy", tw.state)
    contain(POLICY)
    sh("fsfreeze", "--freeze", tw.state)
    try:
        # This has the main loop wait for the disk too.
        labelling = tw.spawn("label", "vm", "disk=slow")
        for _ in range(10 * (PROMISED + 1)):
            assert wire.passes(ALLOWED)
            time.sleep(0.1)
        assert labelling.poll() is None and rulesets.is_leased()
        wait_until(flood_is_cut)
        assert not wire.passes(ALLOWED)
    finally:
        sh("fsfreeze", "--unfreeze", tw.state)
    wait_until(lambda: wire.passes(ALLOWED))
    bundle = tw.stop()
    assert set(bundle.manifest["policy"]["cut_causes"]) == {"disk_stalled"}
    assert bundle.nic["frames_held"]["from_guest"] > 0


def test_a_tap_that_outlives_its_run_stays_closed_until_it_is_given_back(tw, wire, contain):
    network.ip("link set tap0 alias mine")
    contain(POLICY)
    assert "stop vm" in tw("firewall", "remove", "vm", status=1).stderr
    tw.stop()
    assert "UP" not in link()["flags"] and "closed" in tw("firewall", "verify").stdout
    force_up(wire)
    assert not wire.passes(ALLOWED)
    assert "set up again" in tw("firewall", "verify", "vm", status=3).stdout
    network.ip("link set tap0 down")
    refusal = tw("start", "--name", "watch", "--interface", NIC, status=1)
    assert "firewall remove vm" in refusal.stderr

    contain(POLICY, name="next")
    wait_until(lambda: wire.passes(ALLOWED))
    assert link()["ifalias"] == "mine" and len(tables()) == 1
    tw.stop(name="next")
    assert "would open tap0" in tw("firewall", "remove", "next", "--dry-run").stdout
    sh("nft", "flush", "ruleset")
    assert "UP" not in link()["flags"]
    assert "missing" in tw("firewall", "verify", "next", status=3).stdout
    tw("firewall", "remove", "next")
    wait_until(lambda: wire.passes(DENIED))
    assert link()["ifalias"] == "mine" and tables() == []
    tw("firewall", "verify", "next", status=3)


def test_a_closed_taps_table_spares_its_namesake_and_is_swept(tw, wire, contain, make_tap):
    contain(POLICY)
    tw.stop()
    wire.tap.close()
    wire.plug(make_tap())
    assert wire.passes(DENIED) and len(tables()) == 1
    assert "would remove" in tw("cleanup", "--dry-run").stdout and len(tables()) == 1
    tw("cleanup")
    assert tables() == []


def test_a_tap_that_is_renamed_out_of_the_rules_is_set_down(tw, wire, contain):
    contain(POLICY, "--grace", "1m")
    network.ip("link set tap0 name other")
    wait_until(lambda: "UP" not in link("other")["flags"])
    tw.stop("gaps")
    wire.tap.name = "other"
    force_up(wire)
    assert not wire.passes(ALLOWED)


def test_a_closed_taps_emptied_table_is_noticed_and_a_lost_note_does_no_harm(tw, wire, contain):
    contain(POLICY)
    tw.stop()
    rulesets.change("flush", "table")
    assert "changed" in tw("firewall", "verify", "vm", status=3).stdout
    contain(POLICY)
    tw.stop()
    network.ip("link set tap0 alias overwritten up")
    contain(POLICY)
    wait_until(lambda: wire.passes(ALLOWED))


def test_the_deadline_cuts_the_network_while_command_still_runs(tw, wire, folder):
    (folder / "policy").write_text(POLICY)
    run = tw.record("--policy", folder / "policy", "--timeout", "1s", "--kill-after", "1m", "--",
                    "sh", "-c", f"trap '' TERM; until [ -e {folder}/done ]; do sleep 0.05; done",
                    nic=NIC)
    wait_until(lambda: tw.status()["state"] == "ending")
    assert not wire.passes(ALLOWED)
    (folder / "done").touch()
    assert tw.finish(run).manifest["end_reason"] == "deadline"


def test_a_flush_opens_nothing_and_other_tables_are_left_alone(tw, wire, contain):
    sh("nft", "add table inet theirs; add chain inet theirs c; add rule inet theirs c drop")
    theirs = sh("nft", "list", "ruleset")
    supervisor = contain(POLICY)
    assert sh("nft", "list", "table", "inet", "theirs") == theirs
    if not tw.status()["policy"]["flush_proof"]:
        pytest.skip("this kernel has no owned, persistent tables")
    with supervisor.frozen():
        sh("nft", "flush", "ruleset")
        assert not wire.passes(DENIED)
    wait_until(lambda: wire.passes(ALLOWED))
    tw("firewall", "verify", "vm")
    sh("nft", "-f", "-", input=theirs)
    wire.tap.close()
    tw.stop()
    assert sh("nft", "list", "ruleset") == theirs


@pytest.mark.parametrize("change, members, named", [
    ("delete table", {}, "tables are missing"),
    ("insert rule", {"chain": "nic0_from", "expr": [{"accept": None}]}, "chain nic0_from differs"),
    ("flush chain", {"name": "out_judge4"}, "chain out_judge4 differs"),
    ("add element", {"name": "nic0_own4", "elem": ["192.168.101.7"]}, "set nic0_own4 differs"),
    ("add element", {"name": "lease", "elem": ["tap0"]}, "set lease differs"),
    ("add chain", {"name": "extra"}, "chain extra was added"),
    ("delete chain", {"name": "nic0_from_hook0"}, "chain nic0_from_hook0 is missing"),
])
@pytest.mark.once
def test_verify_names_what_differs(tw, wire, contain, change, members, named):
    contain(POLICY).kill()
    assert tw.json("firewall", "verify", "vm")["guests"][0]["intact"]
    rulesets.change("flush", "set", name="lease")
    rulesets.change(*change.split(), **members)
    assert named in tw("firewall", "verify", "vm", status=3).stdout


def test_if_the_rules_cannot_be_installed_the_run_does_not_start(tw, wire, contain, folder):
    contain(POLICY)
    [table] = tables()
    tw.stop()
    tw("firewall", "remove", "vm")
    start = ["record", "--name", "vm", "--interface", NIC, "--policy", folder / "policy", "--",
             "touch", folder / "started"]
    result = tw(*start, status=1, prefix=["setpriv", "--bounding-set", "-net_admin"])
    assert "CAP_NET_ADMIN" in result.stderr
    with network.owned_table(table):
        assert "cannot install the rules" in tw(*start, status=1).stderr
    assert not (folder / "started").exists() and len(tw.bundles()) == 1
    assert tables() == [] and not list((tw.state / "run").iterdir())
