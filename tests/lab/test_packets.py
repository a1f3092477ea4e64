"""Every frame is kept whole with its true direction, or counted as lost."""
import contextlib
import os
import pathlib
import struct
import time

import pytest

from network import (GUEST_MAC, IFF_VNET_HDR, OTHER_MAC, ROUTER_MAC, Traffic, frame, ip, mac_bytes,
                     sh, transmit, wait_until)

FIRST = list(range(1000))


def test_a_tap_that_comes_and_goes_keeps_its_first_and_last_frame(tw, make_tap):
    run = tw.record("--grace", "100ms")
    tap = make_tap(up=False)
    wait_until(lambda: tw.bundles()[0].events("link_attached"))
    tap.set_up()
    tap.send(FIRST)
    tap.close()
    bundle = tw.finish(run)
    assert bundle.numbers() == FIRST
    assert bundle.manifest["end_reason"] == "interface_gone"
    assert bundle.manifest["completeness_basis"] == "link_counters"
    assert (bundle.nic["frames_from_guest"], bundle.nic["frames_lost"]) == (1000, 0)
    assert bundle.segments()[0].name == "52-54-00-00-00-83.0000.pcapng.zst"


def test_a_sender_that_races_the_bind_is_kept_or_counted(tw, make_tap):
    tw.start("--grace", "1m")
    for lap in range(10):
        tap = make_tap()
        tap.send(range(lap * 100, lap * 100 + 100))
        tap.close()
    bundle = tw.bundle(tw("stop", "vm", status=None).stdout)
    kept = bundle.numbers()
    bundle.check("complete" if kept == FIRST else "gaps")
    assert kept == sorted(set(kept)) and len(kept) + bundle.nic["frames_lost"] == 1000


@pytest.mark.once
def test_a_sender_that_starts_as_it_makes_the_tap_loses_nothing(tw, make_tap):
    for _ in range(10):
        tw.start()
        with contextlib.closing(make_tap()) as tap:
            tap.send(range(10))
        assert tw.stop().nic["frames_from_guest"] == 10


@pytest.mark.parametrize("gone_again", [False, True])
def test_frames_before_a_late_bind_are_a_counted_gap(tw, make_tap, gone_again):
    with tw.start("--grace", "1m").frozen():
        tap = make_tap()
        tap.send(range(40))
        if gone_again:
            tap.close()
    if not gone_again:
        tw.wait_for_link()
        tap.send(range(40, 100))
    bundle = tw.stop("gaps")
    assert bundle.numbers() == ([] if gone_again else list(range(40, 100)))
    [gap] = bundle.manifest["gaps"]
    assert (gap["cause"], gap["count"], gap["exact"]) == ("unseen", 40, True)
    assert bundle.manifest["started"] <= gap["time"] <= bundle.manifest["ended"]


def test_a_busy_end_does_not_hide_a_late_bind(tw, make_tap):
    with tw.start().frozen():
        tap = make_tap()
        tap.send(range(3))
    tw.wait_for_link()
    with Traffic(tap):
        tw.wait_for_frames(100)
        assert tw.stop("gaps").lost("unseen") == 3


def test_a_running_guest_is_adopted_and_left_without_a_false_gap(tw, tap):
    with Traffic(tap):
        tw.start()
        tw.wait_for_frames(100)
        bundle = tw.stop()
    numbers = bundle.numbers()
    assert numbers == list(range(numbers[0], numbers[0] + bundle.nic["frames_from_guest"]))
    assert bundle.nic["adopted"]


def test_a_quiet_guest_is_complete_and_an_absent_one_failed(tw, make_tap):
    absent = tw.finish(tw.record("--wait", "200ms"), "failed")
    assert (absent.manifest["end_reason"], absent.causes()) == ("no_interface", {"no_interface"})
    tap = make_tap(up=False)
    assert tw.finish(tw.record("--wait", "200ms"), "failed").causes() == {"no_interface"}
    tap.set_up()
    assert tw.finish(tw.record("--timeout", "200ms")).fields("frame.number") == []


def test_down_and_up_and_leaving_a_bridge_do_not_end_the_run(tw, tap):
    tw.start("--grace", "0")
    tap.send(range(500))
    ip("link add br0 type bridge", "link set tap0 master br0", "link set tap0 nomaster",
       "link set tap0 down")
    tw.wait_for_link("down")
    tap.set_up()
    tap.send(range(500, 1000))
    bundle = tw.stop()
    assert bundle.numbers() == FIRST and bundle.manifest["end_reason"] == "stop"


def test_a_link_is_followed_by_its_name(tw, make_tap):
    first, second = make_tap("first"), make_tap("second", up=False)
    first.send(range(5000, 5010))
    tw.start("--grace", "1m")
    ip("link set first down", "link set first name tap0", "link set tap0 up")
    tw.wait_for_link()
    first.send(range(500))
    ip("link set tap0 down", "link set tap0 name retired", "link set retired up")
    tw.wait_for_link("gone")
    first.send(range(6000, 6010))
    ip("link set second name tap0", "link set tap0 up")
    tw.wait_for_link()
    second.send(range(500, 1000))
    first.send(range(7000, 7010))
    bundle = tw.stop("gaps")
    assert bundle.numbers() == FIRST and bundle.causes() == {"link_renamed"}


def test_a_tap_moved_to_another_namespace_is_not_a_guest_that_left(tw, tap, namespace):
    run = tw.record("--grace", "0")
    ip(f"link set tap0 netns {namespace().path}")
    assert tw.finish(run, "gaps").causes() == {"link_renamed"}


def test_a_tap_that_no_guest_ever_opened_is_named(tw):
    ip("tuntap add tap0 mode tap", "link set tap0 up")
    result = tw("record", "--name", "vm", "--interface", "tap0", "--", "false")
    assert "never had a carrier" in result.stderr
    assert tw.bundle(result.stdout).nic["had_carrier"] is False


def test_a_recreated_tap_stays_in_the_run(tw, tap, make_tap):
    tw.start("--grace", "1m")
    tap.send(range(500))
    tap.close()
    tw.wait_for_link("gone")
    again = make_tap()
    tw.wait_for_link()
    again.send(range(500, 1000))
    bundle = tw.stop()
    assert bundle.numbers() == FIRST and len(bundle.events("link_attached")) == 2


def test_a_persistent_tap_ends_the_run_by_losing_its_carrier(tw, make_tap):
    ip("tuntap add tap0 mode tap", "link set tap0 up")
    run = tw.record("--grace", "0")
    assert tw.status()["state"] == "recording"
    tap = make_tap()
    tap.send(FIRST)
    tap.close()
    bundle = tw.finish(run)
    assert bundle.numbers() == FIRST and bundle.manifest["end_reason"] == "interface_gone"


def test_direction_comes_from_the_kernel_whatever_the_mac_claims(tw, tap):
    tw.start()
    tap.send([1])
    tap.send([2], source=ROUTER_MAC, target=GUEST_MAC)
    transmit("tap0", [frame(3, source=GUEST_MAC)])
    assert len(tap.received()) == 1
    bundle = tw.stop()
    assert (bundle.numbers("from"), bundle.numbers("to")) == ([1, 2], [3])
    assert (bundle.nic["frames_foreign_mac"], bundle.nic["frames_to_guest"]) == (1, 1)


def test_a_veth_and_its_guest_cannot_end_the_run_by_carrier(tw, namespace):
    container = namespace()
    tw.start("--grace", "300ms", nic="veth0")
    ip(f"link add veth0 up type veth peer name eth0 netns {container.path}")
    tw.wait_for_link()
    with container.entered():
        ip("link set eth0 up", "link set eth0 down")
    time.sleep(1.5)  # Nothing may happen, so there is no event to wait for.
    with container.entered():
        ip("link set eth0 up")
        wait_until(lambda: "state UP" in ip("link show eth0"))
        transmit("eth0", map(frame, FIRST))
    wait_until(lambda: "state UP" in ip("link show veth0"))
    transmit("veth0", [frame(7)])
    ip("link del veth0")
    bundle = tw.stop()
    assert (bundle.numbers(series="veth0"), bundle.numbers("to")) == (FIRST, [7])


def test_each_nic_has_its_own_series(tw, make_tap):
    taps = [make_tap("tap0"), make_tap("tap0.5")]
    tw.start("--interface", "tap0.5", "--grace", "0", nic="tap0")
    taps[0].send(range(10))
    taps[0].close()
    tw.wait_for_link("gone")
    taps[1].send(range(10, 30))
    bundle = tw.stop()
    assert [nic["frames_from_guest"] for nic in bundle.manifest["interfaces"]] == [10, 20]
    assert bundle.numbers(series="tap0.5") == list(range(10, 30))


def test_one_missing_nic_fails_the_run_but_the_other_is_recorded(tw, tap):
    tw.start("--interface", "tap1", "--wait", "1ms")
    tap.send(FIRST)
    bundle = tw.stop("failed")
    assert bundle.numbers(series="52*") == FIRST
    assert [gap["source"] for gap in bundle.manifest["gaps"]] == ["tap1"]


def test_a_shared_bridge_gives_only_this_macs_frames(tw, make_tap):
    ours, theirs = make_tap("tap0"), make_tap("tap1")
    ip("link add br0 up type bridge mcast_snooping 0", "link set tap0 master br0",
       "link set tap1 master br0")
    wait_until(lambda: sh("bridge", "link").count("forwarding") == 2)
    tw.start(nic=f"br0,mac={GUEST_MAC}")
    theirs.send([1], source=OTHER_MAC, target="ff:ff:ff:ff:ff:ff")
    ours.send([2], target=OTHER_MAC)
    theirs.send([3], source=OTHER_MAC, target=GUEST_MAC)
    theirs.send([4], source=OTHER_MAC)
    bundle = tw.stop()
    assert (bundle.numbers("from"), bundle.numbers("to")) == ([2], [3])
    assert bundle.manifest["completeness_basis"] == "ring"
    assert "promiscuity 0" in sh("ip", "-d", "link", "show", "br0")
    assert "add mac=" in tw("start", "--name", "vm", "--interface", "br0", status=2).stderr


def test_macvtap_directions_are_reversed(tw, tap, folder, cleanup):
    ip(f"link add link tap0 name mv0 address {GUEST_MAC} up type macvtap")
    number = sh("unshare", "-m", "sh", "-c",
                "mount -t sysfs sysfs /sys && cat /sys/class/net/mv0/macvtap/*/dev")
    os.mknod(folder / "mv0", 0o20600, os.makedev(*map(int, number.split(":"))))
    device = cleanup.enter_context(open(folder / "mv0", "r+b", buffering=0))
    tw.start(nic=f"mv0,mac={GUEST_MAC}")
    for i in range(10):
        device.write(bytes(10) + frame(i))
    tap.send([77], source=ROUTER_MAC, target=GUEST_MAC)
    bundle = tw.stop()
    assert (bundle.numbers("from"), bundle.numbers("to")) == (list(range(10)), [77])
    assert bundle.nic["kind"] == "macvtap"


def test_offload_frames_and_vlan_tags_are_whole(tw, make_tap):
    tap = make_tap(flags=IFF_VNET_HDR)
    tw.start()
    big = (mac_bytes(ROUTER_MAC) + mac_bytes(GUEST_MAC) + b"\x08\x00"
           + struct.pack("!BBHHHBBH4B4B", 0x45, 0, 65535, 0, 0, 64, 6, 0,
                         198, 51, 100, 2, 198, 51, 100, 1)
           + struct.pack("!HHIIHHHH", 1234, 9, 0, 0, 0x5010, 1, 0, 0) + os.urandom(65495))
    tap.write(struct.pack("<BBHHHH", 1, 1, 54, 1448, 34, 16) + big)
    tagged = [frame(1, tags=bytes.fromhex(tags)) for tags in ("8100a005", "81000000",
                                                              "88a8006481000007")]
    for data in tagged:
        tap.write(bytes(10) + data)
    bundle = tw.stop()
    plain = tw.folder / "plain.pcap"
    sh("editcap", "-F", "pcap", bundle.segments()[0], plain)
    assert all(struct.pack("<II", len(data), len(data)) + data in plain.read_bytes()
               for data in [big, *tagged])
    assert set(bundle.nic["offloads"]) >= {"tso", "gso", "gro", "tx_checksum"}


@pytest.mark.parametrize("expression", ["ether[17] & 1 = 1", "vlan 5"])
def test_filter_and_snaplen_are_applied_and_noted(tw, tap, expression):
    tw.start("--filter", expression, "--snaplen", "40")
    for i in range(10):
        tap.send([i], size=500, tags=b"\x81\x00\x00\x05" if i % 2 else b"")
    bundle = tw.stop()
    assert bundle.numbers() == [1, 3, 5, 7, 9]
    assert bundle.fields("frame.len", "frame.cap_len") == [["500", "40"]] * 5
    manifest = bundle.manifest
    assert (manifest["filter"], manifest["snaplen"]) == (expression, 40)
    assert expression in tw("verify", "vm").stdout
    assert manifest["completeness_basis"] == "ring"


def test_a_ring_overflow_is_counted_exactly(tw, tap):
    tw.start("--ring-size", "1MiB")
    with tw.recorder().frozen():
        tap.send(range(5000), size=1000)
    bundle = tw.stop("gaps")
    kept = len(bundle.numbers())
    assert 0 < kept < 5000 and bundle.causes() == {"ring_overflow"}
    assert bundle.lost("ring_overflow") == bundle.nic["frames_lost"] == 5000 - kept
    info = sh("tshark", "-X", "read_format:MIME Files Format", "-V", "-r", unpacked(bundle))
    assert f"Number of Dropped Packets: {5000 - kept}" in info


def unpacked(bundle):
    path = bundle.path.parents[3] / "unpacked.pcapng"
    sh("zstd", "-dfo", path, bundle.segments()[-1])
    return path


def test_a_netlink_overrun_is_survived_and_admitted(tw, make_tap):
    make_tap("noise")
    with tw.start().frozen():
        ip(*(f"link set noise mtu {1000 + i % 2}" for i in range(8000)))
        tap = make_tap()
        tap.send(range(10))
    tw.wait_for_link()
    tap.send(range(10, 20))
    bundle = tw.stop("gaps")
    assert bundle.numbers() == list(range(10, 20))
    assert "link_events_lost" in bundle.causes() and bundle.lost("unseen") == 10


def test_segments_rotate_by_size_and_each_opens_alone(tw, tap):
    tw.start("--segment-size", "400KiB")
    tap.send(FIRST, size=1400, noise=True)
    bundle = tw.stop()
    counts = [len(sh("tshark", "-r", path).splitlines()) for path in bundle.segments()]
    assert len(counts) == 4 and sum(counts) == 1000 and bundle.numbers() == FIRST
    info = sh("capinfos", bundle.segments()[1])
    assert "nanoseconds" in info and "Number of stat entries = 1" in info and "tap0" in info


def test_segments_rotate_by_time(tw, tap):
    tw.start("--segment-time", "1s")
    with Traffic(tap) as traffic:
        wait_until(lambda: len(tw.bundles()[0].segments()) >= 3)
    assert tw.stop().numbers() == list(range(traffic.sent))


def test_a_live_segment_is_flushed_and_opens_after_many_flushes(tw, tap):
    tw.start()
    before = time.time()
    for lap in range(5):
        tap.send(range(lap * 200, lap * 200 + 200), size=700, noise=True)
        tw.wait_for_frames(lap * 200 + 200)
    live = tw.bundles()[0]
    assert live.numbers() == FIRST
    assert before <= float(live.fields("frame.time_epoch")[0][0]) <= time.time()
    tw.stop()


@pytest.mark.once
def test_sealing_rereads_nothing(tw, tap):
    supervisor = tw.start("--rollover", "6MiB")
    recorder = tw.recorder()

    def bytes_read():
        texts = [pathlib.Path(f"/proc/{p.pid}/io").read_text() for p in (supervisor, recorder)]
        return sum(int(text.split()[1]) for text in texts)

    before = bytes_read()
    tap.send(range(5000), size=1400, noise=True)
    wait_until(lambda: (tw.bundles()[0].path / "SHA256SUMS.sig").exists())
    assert bytes_read() - before < 100000 < tw.bundles()[0].segments()[0].stat().st_size
    tw.stop()


def test_what_does_not_shrink_is_stored_until_the_next_segment(tw, tap):
    tw.start("--segment-size", "6MiB")
    tap.send(range(2500), size=1400, noise=True)
    tap.send(range(2500, 8000), size=1400)
    bundle = tw.stop()
    first, second = (path.stat().st_size for path in bundle.segments())
    assert bundle.numbers() == list(range(8000)) and first > 6000000 and second < 500000
