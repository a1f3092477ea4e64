"""Recording in line: a frame passes only once it is in the ring, and the ring is always written."""
import json
import os
import socket
import struct
import time

import pytest

import battery
import network
import recorded
from battery import FORGE, NIC, POLICY, WEB
from network import IFF_VNET_HDR, OTHER_MAC, sh, wait_until
from packets import ip, tcp, udp
from recorded import allowed, held, numbers
from tracing import main_loop_held, stepped_by_fstatfs

NO_BPF = ["setpriv", "--bounding-set", "-bpf,-sys_admin"]
# What one frame of send() takes in a segment.
BLOCK = 44 + 14 + 20 + 8 + 1008 + 2


def send(wire, count, from_guest=True, size=1000, first=0):
    """Returns the numbers of the frames that came out."""
    return [number for number in range(first, first + count)
            if wire.passes(allowed(number, os.urandom(size), from_guest), from_guest)]


def links():
    return [link["ifname"] for link in json.loads(sh("ip", "-j", "link"))]


def start_words(folder, *args):
    (folder / "policy").write_text(POLICY)
    return ["start", "--name", "vm", "--interface", NIC, "--policy", folder / "policy", *args]


@pytest.mark.parametrize("setting, prefix, mode, why", [
    ("auto", [], "inline", "has a policy"),
    ("inline", [], "inline", "capture = inline"),
    ("passive", [], "passive", "capture = passive"),
    ("auto", NO_BPF, "passive", "Operation not permitted")])
def test_the_mode_and_its_reason_are_told(tw, wire, folder, setting, prefix, mode, why):
    before = links()
    tw(*start_words(folder, "--capture", setting), prefix=prefix)
    tw.supervisor()
    assert links() == before + ["tapwitness0"] * (mode == "inline")
    assert send(wire, 1) == send(wire, 1, False) == [0] and not wire.passes(ip(FORGE, tcp(22)))
    status = tw("status").stdout
    bundle = tw.stop(falls_back=prefix == NO_BPF)
    assert bundle.manifest["capture"] == mode and why in bundle.manifest["capture_reason"]
    assert why in status and why in " ".join(tw("report", "vm").stdout.split())
    assert (bundle.nic["frames_from_guest"], bundle.nic["frames_to_guest"]) == (2, 1)
    assert bundle.nic["frames_held"] == {"from_guest": 0, "to_guest": 0}
    assert links() == before


def test_inline_fails_the_start_rather_than_falling_back(tw, wire, folder):
    refusal = tw(*start_words(folder, "--capture", "inline"), prefix=NO_BPF, status=1).stderr
    assert "capture = inline" in refusal and "Operation not permitted" in refusal
    assert "needs a policy" in tw("start", "--name", "vm", "--interface", NIC, "--capture",
                                  "inline", status=2).stderr
    assert not tw.bundles() and wire.passes(ip(FORGE, tcp(22)))
    tw.start()
    assert tw.stop().manifest["capture_reason"] == "the run has no policy"


@pytest.mark.once
def test_doctor_says_how_each_guest_would_be_recorded(tw, folder):
    (folder / "policy").write_text(POLICY)
    tw.config.write_text("".join(
        f"[guest {name}]\ninterface = tap-{name}\n{lines}\n" for name, lines in [
            ("a", "policy = policy"), ("b", "policy = policy\ncapture = passive"),
            ("c", "capture = inline"), ("d", "policy = policy\ncapture = inline")]))

    def levels(*prefix):
        findings = tw.json("doctor", status=None, prefix=prefix)["findings"]
        return {f["guest"]: f["level"] for f in findings if f["check"] == "capture"}

    assert levels() == {None: "ok", "a": "ok", "b": "note", "c": "problem", "d": "ok"}
    without_tun = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /dev/net && exec "$@"', ""]
    assert levels(*without_tun) == {None: "note", "a": "note", "b": "note", "c": "problem",
                                    "d": "problem"}


@pytest.mark.parametrize("from_guest", [True, False])
def test_a_full_ring_holds_frames_and_leaves_no_gap(tw, wire, contain, from_guest):
    contain(POLICY, "--ring-size", "1MiB")
    assert from_guest or send(wire, 1)
    with tw.recorder().frozen():
        passed = send(wire, 1500, from_guest)
    bundle = tw.stop()
    assert 500 < len(passed) < 1500 and set(passed) <= set(numbers([bundle], from_guest))
    if from_guest:
        assert held([bundle]) == 1500 - len(numbers([bundle])) > 0
    else:
        assert held([bundle], "to_guest") > 0 == held([bundle])
    assert bundle.nic["frames_lost"] == 0
    tw("report", "vm", "--fail-on", "blocked", status=4 if from_guest else 0)


def test_the_cap_is_met_exactly_and_nothing_passes_it(tw, wire, contain):
    contain(POLICY, "--max-packets", "100KiB")
    passed = send(wire, 210)
    wait_until(lambda: tw.status()["policy"]["closed_because"] == "cap_reached")
    bundle = tw.stop()
    assert passed == numbers([bundle]) == list(range(100 * 1024 // BLOCK))
    assert held([bundle]) == 210 - len(passed)
    assert bundle.manifest["policy"]["cut_causes"] == {"cap_reached": 1}


@pytest.mark.once
@pytest.mark.parametrize("nics", [1, 2])
@pytest.mark.parametrize("steps", range(2, 12, 2))
def test_a_burst_while_the_room_is_worked_out_does_not_move_the_cap(tw, wire, contain, make_tap,
                                                                    nics, steps):
    """Whichever look at the disk it comes in. The second NIC keeps taking all that it may."""
    def burst(taps, count=100):
        for tap in taps:
            for _ in range(count):
                tap.write(allowed(0, bytes(1000)))

    def is_capped():
        burst([wire.tap, *others], 5)
        return tw.status()["policy"]["closed_because"] == "cap_reached"

    others = [make_tap("tap1")] * (nics - 1)
    contain(POLICY, "--max-packets", "100KiB", *["--interface", "tap1"] * (nics - 1))
    with stepped_by_fstatfs(tw.recorder()) as step:
        burst(others)
        for _ in range(steps):
            step()
        burst([wire.tap], 60)
        for _ in range(12):
            step()
            burst(others)
        burst([wire.tap])
    wait_until(is_capped)
    assert 100 * 1024 - nics * BLOCK < len(numbers([tw.stop()])) * BLOCK <= 100 * 1024


def test_the_ring_is_written_to_a_disk_that_has_filled_since(tw, wire, small_disk, contain):
    contain(POLICY)
    with tw.recorder().frozen():
        passed = send(wire, 200)
        with pytest.raises(OSError):
            (small_disk / "filler").write_bytes(bytes(8 << 20))
    wait_until(lambda: tw.status()["policy"]["closed_because"] == "disk")
    assert numbers([tw.stop()]) == passed == list(range(200))


def stuck_between_segments(tw, wire, recorder):
    """With the supervisor frozen, the recorder has closed a segment and waits for the next."""
    with recorder.frozen():
        passed = send(wire, 200)
    [segment] = tw.bundles()[0].segments()
    wait_until(lambda: segment.stat().st_size > 50000)
    return passed


def test_what_passes_while_the_disk_fills_is_written_too(tw, wire, small_disk, contain, cleanup):
    supervisor = contain(POLICY, "--segment-size", "64KiB")
    recorder = tw.recorder()
    with supervisor.frozen():
        passed = stuck_between_segments(tw, wire, recorder) + send(wire, 30, first=200)
        cleanup.enter_context(recorded.kept_full(small_disk))
    wait_until(lambda: len(tw.bundles()[0].segments()) == 2)
    assert numbers([tw.stop()]) == passed == list(range(230))


def test_the_next_recorder_finds_the_spare_on_a_full_disk(tw, wire, small_disk, contain, cleanup):
    contain(POLICY)
    recorder = tw.recorder()
    with recorder.frozen():
        passed = send(wire, 100)
        cleanup.enter_context(recorded.kept_full(small_disk))
        recorder.kill()
    wait_until(lambda: tw.status()["recorder_restarts"])
    assert numbers([tw.stop()]) == passed == list(range(100))


def test_the_spares_of_several_nics_leave_room_in_the_share(tw, wire, contain, make_tap):
    others = [word for n in (1, 2) for word in ("--interface", make_tap(f"tap{n}").name)]
    contain(POLICY, *others, "--max-disk", "40MiB")
    assert len(send(wire, 500)) == 500


@pytest.mark.once
def test_a_busy_supervisor_is_no_cause_for_a_cut_even_if_the_ring_fills(tw, wire, contain):
    with main_loop_held(contain(POLICY, "--segment-size", "64KiB", "--ring-size", "1MiB")):
        passed = send(wire, 1500)
        time.sleep(2)  # Nothing may happen, so there is no event to wait for.
    bundle = tw.stop()
    assert numbers([bundle]) == passed and held([bundle]) == 1500 - len(passed) > 0
    assert bundle.manifest["policy"]["cut_causes"] == {}


def test_a_container_cannot_tag_its_own_frames_as_recorded(tw, internet, contain):
    guest = internet.guest()
    supervisor = contain(POLICY)
    guest.boot()
    with supervisor.frozen():
        recorded.detach(supervisor)
        with guest.namespace.entered(), network.packet_socket("eth0") as inside:
            inside.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, 0x74770001)
            inside.send(allowed(0))
    assert tw.stop().manifest["policy"]["dropped"]["unrecorded"] == 1


@pytest.mark.parametrize("on_full", ["cut", "continue"])
def test_the_ring_outlives_a_supervisor_that_owed_a_file(tw, wire, contain, on_full):
    supervisor = contain(POLICY, "--segment-size", "64KiB", "--on-full", on_full)
    recorder = tw.recorder()
    with supervisor.frozen():
        passed = stuck_between_segments(tw, wire, recorder)
        supervisor.kill()
    assert not send(wire, 1) and not send(wire, 1, False)
    bundle = tw.stop("gaps")
    assert numbers([bundle]) == passed == list(range(200)) and bundle.causes() == {"interrupted"}
    assert bundle.nic["frames_from_guest"] == 200 and len(bundle.segments()) == 2


def test_a_recorder_killed_between_writing_and_releasing_repeats_nothing(tw, wire, contain):
    supervisor = contain(POLICY, "--segment-size", "64KiB")
    recorder = tw.recorder()
    with supervisor.frozen():
        passed = stuck_between_segments(tw, wire, recorder)
        recorder.kill()
    wait_until(lambda: tw.status()["recorder_restarts"])
    assert numbers([tw.stop()]) == passed == list(range(200))


@pytest.mark.once
def test_a_passive_recorder_outlasts_the_lease_of_a_killed_supervisor(tw, wire, contain):
    contain(POLICY, "--capture", "passive").kill()
    passed = []
    while send(wire, 1, first=len(passed)):
        passed.append(len(passed))
        time.sleep(0.005)
    assert passed and set(passed) <= set(numbers([tw.stop("gaps")]))


def test_a_detached_program_closes_the_tap_until_it_is_back(tw, wire, contain):
    supervisor = contain(POLICY)
    assert send(wire, 1)
    with supervisor.frozen():
        recorded.detach(supervisor)
        assert not send(wire, 5, first=1)
    wait_until(lambda: tw.bundles()[0].events("program_attached"))
    wait_until(lambda: tw.status()["policy"]["network_open"])
    assert send(wire, 1, first=6)
    bundle = tw.stop()
    assert numbers([bundle]) == [0, 6] and held([bundle]) == 5
    assert bundle.manifest["policy"]["cut_causes"] == {"program_detached": 1}
    report = tw.json("report", "vm")
    assert report["verdict"] == "needs a look" and not report["counters"]["disagreements"]


def test_the_hosts_own_chains_see_frames_as_they_did(tw, wire, contain):
    sh("nft", "-f", "-", input="""table netdev theirs {
        chain out { type filter hook egress device tap0 priority 500; ip length > 500 drop; }
        chain in { type filter hook ingress device tap0 priority 0; meta priority != none drop; }
    }""")
    contain(POLICY)
    assert send(wire, 1) and send(wire, 1, False, size=0) and not send(wire, 1, False, first=1)
    assert numbers([tw.stop()], False) == [0]


def test_each_nic_gets_its_own_frames(tw, wire, contain, make_tap):
    second = make_tap("tap1")
    contain(POLICY, "--interface", f"tap1,mac={OTHER_MAC}")
    frames = [allowed(0, from_guest=False),
              network.mac_bytes(OTHER_MAC) + allowed(1, b"", False)[6:]]
    network.transmit("tap0", frames[:1])
    network.transmit("tap1", frames[1:])
    assert [wire.tap.received(), second.received()] == [frames[:1], frames[1:]]
    assert [nic["frames_to_guest"] for nic in tw.stop().manifest["interfaces"]] == [1, 1]


def test_frames_of_every_size_and_their_tags_are_whole(tw, make_tap, contain):
    tap = make_tap(flags=IFF_VNET_HDR)
    contain(POLICY)
    frames = [network.frame(size, size, noise=True)
              for size in [*range(18, 200), *range(200, 65000, 997)]]
    frames += [network.frame(1, tags=bytes.fromhex(tags))
               for tags in ("8100a005", "81000000", "88a8006481000007")]
    before = time.time()
    for data in frames:
        tap.write(bytes(10) + data)
    frames.append(ip(WEB, tcp(443, payload=os.urandom(65495))))
    tap.write(struct.pack("<BBHHHH", 1, 1, 54, 1448, 34, 16) + frames[-1])
    after = time.time()
    bundle = tw.stop()
    assert [data for _, data in bundle.frames()] == frames
    assert all(before <= float(stamp) <= after for [stamp] in bundle.fields("frame.time_epoch"))


FILTERS = [
    "not (tcp port 443 or arp)", "vlan 5 or ip6", "outbound and udp", "inbound and greater 70",
    "ip[2:2] - (ip[0] & 0xf) * 4 > 20 and ip[19] % 7 + (ip[18] << 2) / 3 >= (ip[16] ^ 5) >> 2",
    "(ether[60] | 1) != 0 and -ether[14] != 0", "ip[19] / ip[1] = 0 or net 192.168.0.0/16"]


@pytest.mark.once
@pytest.mark.parametrize("expression", FILTERS)
def test_a_filter_and_snaplen_keep_what_the_kernels_own_filter_keeps(tw, wire, contain, expression):
    """A second run, which only observes, has the same filter on a packet socket."""
    options = ["--filter", expression, "--snaplen", "61"]
    contain(POLICY, *options)
    tw.start(*options, name="passive", nic=NIC)
    assert not battery.run(wire)
    wire.tap.write(ip(FORGE, udp(9))[:15] + b"\xff" + ip(FORGE, udp(9))[16:])
    theirs = list(tw.stop(name="passive").frames())
    bundle = tw.stop()
    assert list(bundle.frames()) == theirs and 0 < len(theirs) < len(battery.CASES) + 20
    assert bundle.manifest["capture"] == "inline" and held([bundle]) == 0
