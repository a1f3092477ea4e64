"""The lease is cut only for cause, whatever the supervisor's main loop does, and says which."""
import contextlib
import datetime
import os
import pathlib
import time

import pytest

import network
from battery import FORGE, POLICY, WEB
from network import sh, wait_until
from packets import ACK, SYN, ip, tcp, to_guest, udp
from tracing import main_loop_held

ALLOWED = ip(WEB, tcp(443))
# Longer than any one lease.
PROMISED = 3


def when(event, key="at"):
    return datetime.datetime.fromisoformat(event[key]).timestamp()


def cuts(bundle):
    policy = bundle.manifest["policy"]
    assert sum(policy["cut_causes"].values()) == policy["network_cuts"]
    return policy["cut_causes"]


def stays_open(wire, seconds=PROMISED):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        assert wire.passes(ALLOWED)
        time.sleep(0.01)


@pytest.fixture
def fault(tw, folder):
    """Makes nftables misbehave for a with-block; see nft_faults.c."""
    @contextlib.contextmanager
    def during(name):
        (folder / name).touch()
        try:
            yield
        finally:
            (folder / name).unlink()

    sh("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", folder / "faults.so",
       pathlib.Path(__file__).with_name("nft_faults.c"))
    tw.env.update(LD_PRELOAD=str(folder / "faults.so"), NFT_FAULTS=str(folder))
    return during


def test_a_stuck_loop_delays_neither_a_renewal_nor_the_cut_for_a_dead_recorder(tw, wire, contain):
    supervisor = contain(POLICY)
    recorder = tw.recorder()
    assert tw.status()["policy"]["network_open"]
    with main_loop_held(supervisor):
        stays_open(wire)
        killed = time.time()
        recorder.kill()
        wait_until(lambda: not wire.passes(ALLOWED))
        time.sleep(0.1)
        released = time.time()
    wait_until(lambda: wire.passes(ALLOWED))
    bundle = tw.stop()
    cut = bundle.events("lease_withdrawn")[0]
    assert cuts(bundle) == {"recorder_silent": 1} and cut["reason"] == "recorder_silent"
    assert killed < when(cut) < min(killed + 1.5, released) and when(cut, "time") > released


def test_a_stuck_loop_does_not_delay_the_cut_at_a_cap(tw, wire, contain):
    """Passively, since in line the cap would stop the frames even without a cut."""
    with main_loop_held(contain(POLICY, "--max-packets", "10KiB", "--capture", "passive")):
        wait_until(lambda: not wire.passes(ip(WEB, udp(9, payload=bytes(1000)))))
    assert cuts(tw.stop("gaps")) == {"cap_reached": 1}


@pytest.mark.once
def test_a_stuck_loop_does_not_delay_the_cut_at_the_deadline(tw, wire, contain):
    supervisor = contain(POLICY, "--timeout", "4s")
    with main_loop_held(supervisor):
        wait_until(lambda: not wire.passes(ALLOWED))
    assert supervisor.ended(30)
    [bundle] = tw.bundles()
    [granted], [cut] = bundle.events("lease_granted"), bundle.events("lease_withdrawn")
    assert cut["reason"] == "run_ending" and 3 < when(cut) - when(granted) < 5
    assert bundle.check().manifest["end_reason"] == "deadline" and cuts(bundle) == {}


@pytest.mark.once
def test_a_stuck_loop_does_not_leave_a_new_host_address_open_for_good(tw, wire, contain):
    network.ip("address add 192.0.2.1/24 dev br0")
    with main_loop_held(contain(POLICY)):
        network.ip("address change 192.0.2.1/24 dev br0 valid_lft 900 preferred_lft 900")
        stays_open(wire, 2)
        gained = time.time()
        network.ip("address add 198.51.100.1/32 dev br0")
        wait_until(lambda: not wire.passes(ALLOWED))
        assert time.time() - gained > 9
    wait_until(lambda: wire.passes(ALLOWED))
    assert not wire.passes(ip("198.51.100.1", tcp(443)))
    assert cuts(tw.stop()) == {"rules_outdated": 1}


@pytest.mark.once
def test_the_report_goes_by_when_a_cut_happened_and_not_when_it_was_written(tw, wire, contain):
    supervisor = contain(POLICY)
    recorder = tw.recorder()
    with main_loop_held(supervisor):
        with recorder.frozen():
            time.sleep(PROMISED)
            assert not wire.passes(ip(WEB, tcp(444)))
        wait_until(lambda: wire.passes(ALLOWED))
        assert wire.passes(ip(WEB, tcp(445)))
    assert cuts(tw.stop()) == {"recorder_silent": 1}
    rows = tw.json("report", "vm", status=None)["destinations"]
    assert {row["port"]: row["action"] for row in rows if row["port"] != 443} == {
        444: "blocked", 445: "allowed"}


@pytest.mark.once
def test_a_lapse_names_a_recorder_that_was_silent_first(tw, wire, contain):
    supervisor = contain(POLICY)
    with tw.recorder().frozen():
        # Until the lease is within a step of its end, and has had all that is left to give.
        time.sleep(2.15)
        with supervisor.frozen():
            wait_until(lambda: not wire.passes(ALLOWED))
            time.sleep(0.1)
        wait_until(lambda: tw.status()["policy"]["network_cuts"])
    assert cuts(tw.stop()) == {"recorder_silent": 1}


@pytest.mark.once
def test_a_lapse_names_nftables_when_a_renewal_waited_for_it(tw, wire, contain, fault):
    contain(POLICY)
    with fault("hold"):
        wait_until(lambda: not wire.passes(ALLOWED))
        time.sleep(0.1)
        assert tw.status()["state"] == "recording"
    wait_until(lambda: wire.passes(ALLOWED))
    bundle = tw.stop()
    assert cuts(bundle) == {"nftables_busy": 1}
    assert [event["reason"] for event in bundle.events("lease_lapsed")] == ["nftables_busy"]


@pytest.mark.once
def test_a_renewal_that_waited_does_not_prolong_a_frozen_recorders_lease(tw, wire, contain, fault,
                                                                         folder):
    contain(POLICY)
    with contextlib.ExitStack() as later:
        with fault("hold"):
            wait_until((folder / "held").exists)
            later.enter_context(tw.recorder().frozen())
            frozen = time.monotonic()
            time.sleep(1)
        time.sleep(max(0, frozen + PROMISED - time.monotonic()))
        assert not wire.passes(ALLOWED)


def test_each_bundle_counts_its_own_cuts(tw, wire, contain):
    contain(POLICY, "--rollover", "1s")
    tw.recorder().kill()
    wait_until(lambda: any(bundle.events("recorder_died") for bundle in tw.bundles()[:-2]))
    tw.stop()
    assert [cuts(bundle) for bundle in tw.bundles() if cuts(bundle)] == [{"recorder_silent": 1}]


@pytest.mark.once
def test_only_waiting_for_a_tap_has_real_time_priority(tw, wire, contain, fault, folder):
    def is_real_time():
        """Or what stands in for it, on a host that allows none."""
        return (os.sched_getscheduler(supervisor.pid) & ~os.SCHED_RESET_ON_FORK == os.SCHED_FIFO
                or os.getpriority(os.PRIO_PROCESS, supervisor.pid) == -20)

    supervisor = contain(POLICY)
    wait_until(is_real_time)
    with fault("hold"):
        reload = tw.spawn("reload", "vm")
        wait_until(tw.bundles()[0].path.joinpath("ruleset.1.nft").exists)
        assert not is_real_time()
    assert reload.wait(30) == 0
    wait_until(is_real_time)


@pytest.mark.once
def test_a_reload_that_cannot_revoke_flows_fails_and_cuts_the_network(tw, wire, contain, fault,
                                                                      folder):
    answer = to_guest(FORGE, tcp(40000, 443, SYN | ACK))
    contain(POLICY)
    assert wire.passes(ip(FORGE, tcp(443))) and wire.passes(answer, False)
    (folder / "policy").write_text(POLICY.replace(f"{FORGE}:443", f"{FORGE}:444"))
    with fault("refuse"):
        assert "the new policy is in force, but" in tw("reload", "vm", status=1).stderr
        assert not wire.passes(answer, False) and not wire.passes(ALLOWED)
        assert tw.status()["policy"]["closed_because"] == "rules_outdated"
        tw("firewall", "verify", "vm")
    wait_until(lambda: wire.passes(ALLOWED))
    assert not wire.passes(answer, False) and wire.passes(ip(FORGE, tcp(444)))
    bundle = tw.stop()
    assert cuts(bundle) == {"rules_outdated": 1} and len(bundle.manifest["policy"]["history"]) == 2
