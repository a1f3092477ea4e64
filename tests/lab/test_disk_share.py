"""max_disk: no guest can take the disk from the others."""
import shutil

import pytest

from battery import POLICY, WEB
from network import OTHER_MAC, sh, wait_until
from packets import ip, tcp
from product import NIC

MIB = 1 << 20
ALLOWED = ip(WEB, tcp(443))


@pytest.fixture
def disk(tw, small_disk):
    sh("mount", "-o", "remount,size=64m", small_disk)
    return small_disk


def held(tw, name):
    return int(sh("du", "-sB1", tw.state / "evidence" / name).split()[0])


@pytest.fixture(params=["inline", "passive"])
def capture(tw, request):
    """Returns how a bundle ends that has met its share."""
    tw.config.write_text("[record]\ncapture = " + request.param.replace("inline", "auto"))
    return {"inline": "complete", "passive": "gaps"}[request.param]


def flood(tw, tap, name):
    """Sends junk that the rules block, until the run discards or refuses it. Returns why."""
    def causes():
        tap.send(range(700), size=1400, noise=True)
        run = tw.status(name)
        if run["capture"] == "inline":
            return {run["policy"]["closed_because"]} - {None}
        return {gap["cause"] for gap in run["gaps"]}
    return wait_until(causes, seconds=100)


@pytest.mark.parametrize("foreign", [0, 30 * MIB])
def test_a_flooding_guest_leaves_the_others_their_network(tw, disk, contain, wire, make_tap,
                                                          capture, foreign):
    (disk / "images").write_bytes(bytes(foreign))
    contain(POLICY)
    contain("", "--rollover", "2MiB", name="junk", nic=f"tap1,mac={OTHER_MAC}")
    assert flood(tw, make_tap("tap1"), "junk") == {"disk_share"}
    room = (64 * MIB - foreign) * 0.95
    assert room * 0.4 < held(tw, "junk") < room * 0.55 and len(tw.bundles("junk")) > 3
    assert shutil.disk_usage(disk).free > room * 0.45
    assert wire.passes(ALLOWED) and tw.stop().manifest["policy"]["network_cuts"] == 0
    assert "max_disk" in tw("stop", "junk", status=3 * (capture == "gaps")).stderr


def test_a_flood_does_not_push_a_large_neighbour_over_its_share(tw, disk, contain, wire, make_tap):
    (tw.state / "evidence/vm").mkdir(parents=True)
    (tw.state / "evidence/vm/earlier").write_bytes(bytes(23 * MIB))
    contain(POLICY)
    contain("", name="junk", nic=f"tap1,mac={OTHER_MAC}")
    junk = make_tap("tap1")

    def has_all_it_can_get():
        junk.send(range(700), size=1400, noise=True)
        return held(tw, "junk") > 28 * MIB and not tw.status("junk")["policy"]["network_open"]
    wait_until(has_all_it_can_get, seconds=60)
    assert wire.passes(ALLOWED) and tw.stop().manifest["policy"]["network_cuts"] == 0
    contain(POLICY)


def test_two_floods_leave_a_small_guest_its_network(tw, disk, contain, wire, make_tap):
    contain(POLICY)
    for number in (1, 2):
        contain("", name=f"junk{number}", nic=f"tap{number},mac={OTHER_MAC}")
    taps = {f"junk{number}": make_tap(f"tap{number}") for number in (1, 2)}

    def both_have_all_they_can_get():
        for tap in taps.values():
            tap.send(range(300), size=1400, noise=True)
        return (sum(held(tw, name) for name in taps) > 50 * MIB
                and not any(tw.status(name)["policy"]["network_open"] for name in taps))
    wait_until(both_have_all_they_can_get, seconds=60)
    assert shutil.disk_usage(disk).free > 8 * MIB
    assert wire.passes(ALLOWED) and tw.stop().manifest["policy"]["network_cuts"] == 0


def test_the_share_holds_across_runs_and_comes_back_with_the_room(tw, disk, contain, wire, capture):
    tw.start("--max-disk", "6MiB")
    wire.tap.send(range(2000), size=1400, noise=True)
    first = tw.stop()
    assert first.manifest["limits"]["max_disk"] == 6 * MIB
    contain(POLICY, "--max-disk", "6MiB")
    assert flood(tw, wire.tap, "vm") == {"disk_share"}
    assert held(tw, "vm") <= 6 * MIB + 4 * 4096  # Files take whole blocks.
    wait_until(lambda: not tw.status()["policy"]["network_open"])
    assert tw.bundles()[1].events("lease_withdrawn")[0]["reason"] == "disk_share"
    shutil.rmtree(first.path)
    wait_until(lambda: wire.passes(ALLOWED))
    tw.stop(capture)
    refusal = tw("start", "--name", "vm", "--interface", NIC, "--max-disk", "3MiB", status=1)
    assert "raise max_disk" in refusal.stderr and len(tw.bundles()) == 1


def test_the_bundles_copy_of_the_policy_counts_from_the_start(tw, disk, contain, tap, capture):
    contain(POLICY + ("#" * 99 + "\n") * 5000, "--max-disk", "4MiB")
    assert flood(tw, tap, "vm") == {"disk_share"}
    assert held(tw, "vm") <= 4 * MIB + 4 * 4096


def test_at_its_share_a_guest_is_sealed_once_and_makes_no_empty_bundles(tw, disk, tap):
    tw.start("--max-disk", "2MiB", "--rollover", "1s")
    flood(tw, tap, "vm")
    wait_until(lambda: len(tw.bundles()) > 1 and not tw.status()["interfaces"][0][
        "frames_from_guest"])
    count = len(tw.bundles())
    assert not tw.supervisor().ended(2.5) and len(tw.bundles()) == count


def test_off_lets_one_guest_have_the_disk(tw, disk, tap):
    tw.start("--max-disk", "off")
    assert flood(tw, tap, "vm") == {"low_space"} and held(tw, "vm") > 55 * MIB
    assert tw.status()["limits"]["max_disk"] is None
