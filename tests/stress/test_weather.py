"""A failing host, again and again in one run, under a contained guest that keeps sending."""
import contextlib
import os
import shutil
import socket
import time

import pytest

import faults
import load
import network
import recorded
import skew
import stores
from battery import POLICY
from network import sh, wait_until

pytestmark = pytest.mark.once
MIB = 1 << 20


def flows(guest):
    mark = guest.mark()
    wait_until(lambda: guest.mark() > mark + 10, "the network to open")


def accounts(tw, guest):
    """Every frame is kept, or was held and reached nobody. Returns the numbers of those kept."""
    bundles = tw.bundles()
    kept = [number for bundle in bundles for number in load.truthful(tw, bundle)]
    held = recorded.held(bundles)
    print(f"{guest.sent} frames sent, {len(kept)} kept, {held} held")
    assert kept == sorted(set(kept)) and len(kept) + held == guest.sent
    assert set(guest.passed) <= set(kept)
    return kept


@pytest.mark.parametrize("floor", [0, 2 * MIB])
def test_a_flood_of_packets_and_console_into_a_small_disk(tw, wire, small_disk, contain, folder,
                                                          cleanup, floor):
    server = cleanup.enter_context(socket.create_server(str(folder / "tty"), family=socket.AF_UNIX))
    server.settimeout(30)
    contain(POLICY, "--min-free", floor, "--serial", folder / "tty")
    console = cleanup.enter_context(server.accept()[0])
    console.settimeout(60)
    wait_until(lambda: tw.status()["policy"]["network_open"])
    piece, pieces = os.urandom(MIB), load.size(16, 1024)
    with load.Guest(wire, burst=200, pause=0, padding=1400) as guest:
        for _ in range(pieces):
            console.sendall(piece)
        wait_until(lambda: guest.sent >= load.size(10000, 300000), "the flood", 600)
        wait_until(lambda: tw.status()["policy"]["closed_because"] == "disk", "the cut")
    tw.wait_for_frames(guest.sent)
    # The floor binds the guest's bytes; the host's own events and journal may still grow.
    assert shutil.disk_usage(small_disk).free >= floor - 65536
    bundle = tw.stop("gaps")
    accounts(tw, guest)
    assert bundle.manifest["policy"]["network_cuts"] == 1
    [serial] = bundle.manifest["serial"]
    assert serial["bytes"] == len(bundle.serial())
    assert serial["bytes"] + serial["bytes_discarded"] == pieces * MIB
    assert ("low_space" if floor else "disk_full") in bundle.causes()


def test_a_disk_that_stalls(tw, wire, contain, folder, cleanup):
    """The ring has room for all that comes meanwhile, so the guest must lose nothing."""
    sh("mkfs.ext4", "-q", folder / "disk", "2G")
    tw.state.mkdir()
    sh("mount", "-o", "loop", folder / "disk", tw.state)
    cleanup.callback(sh, "umount", "--lazy", tw.state)
    contain(POLICY, "--segment-size", "256KiB", "--ring-size", "64MiB")
    stalls = load.size(1, 10)
    with load.Guest(wire, padding=1000) as guest:
        for _ in range(stalls):
            flows(guest)
            tw.wait_for_frames(guest.sent)
            sh("fsfreeze", "--freeze", tw.state)
            try:
                end = time.monotonic() + load.size(4, 18)
                while time.monotonic() < end:
                    flows(guest)
            finally:
                sh("fsfreeze", "--unfreeze", tw.state)
        flows(guest)
    assert tw.stop().manifest["policy"]["network_cuts"] == 0
    assert guest.passed == list(range(0, guest.sent, 2))
    assert len(accounts(tw, guest)) == guest.sent


def test_netlink_overruns(tw, wire, contain, make_tap):
    make_tap("noise")
    supervisor = contain(POLICY)
    [bundle] = tw.bundles()
    with load.Guest(wire) as guest:
        for count in range(load.size(1, 20)):
            flows(guest)
            with supervisor.frozen():
                network.ip(*(f"link set noise mtu {1000 + i % 2}" for i in range(8000)))
            wait_until(lambda: len(bundle.events("netlink_overrun")) > count, "the overrun's event")
        flows(guest)
    tw("firewall", "verify", "vm")
    tw.stop()
    assert len(accounts(tw, guest)) == guest.sent


def test_clock_steps(tw, wire, contain, chance, skew_library):
    """Only the supervisor's clock steps. Its deadline, lease and rollover must take no notice."""
    clock = skew.Skew(tw, skew_library)
    contain(POLICY, "--timeout", "30m", "--rollover", "30m")
    [bundle] = tw.bundles()
    steps = [(-1) ** n * chance.randrange(3600, 10 ** 7) for n in range(load.size(2, 40))]
    with load.Guest(wire) as guest:
        for count, step in enumerate(steps, 1):
            clock.set(step)
            wait_until(lambda: len(bundle.events("clock_step")) >= count, "the step's event")
            flows(guest)
    assert tw.stop().manifest["end_reason"] == "stop" and len(tw.bundles()) == 1
    assert [round(event["milliseconds"] / 1000) for event in bundle.events("clock_step")] == steps
    assert len(accounts(tw, guest)) == guest.sent


def test_a_store_that_is_away_for_the_whole_run(tw, wire, contain, build, cleanup):
    server = cleanup.enter_context(contextlib.closing(stores.Server("minio", build)))
    proxy = cleanup.enter_context(contextlib.closing(faults.Proxy(server.port)))
    bucket = stores.Bucket(server).configure(
        tw, "[retention]\nraw = 1h\nlocal = 1s\nbudget = 1KiB\ndrop_segments = yes\n",
        endpoint=proxy.url, timeout="1s")
    outages = [faults.Exchange.reset, lambda exchange: exchange.refuse(503, "ServiceUnavailable"),
               faults.Exchange.stall]
    contain(POLICY, "--rollover", "1s", "--segment-size", "64KiB")
    with load.Guest(wire, padding=600) as guest:
        for number in range(load.size(1, 12)):
            proxy.fault = outages[number % len(outages)]
            wait_until(lambda: len(tw.bundles()) > number + 1, "a rollover")
            tw("upload", status=4)
            tw("cleanup", status=3)
            flows(guest)
    tw.stop()
    assert len(accounts(tw, guest)) == guest.sent
    assert not bucket.run_keys() and not list(tw.state.glob("receipts/*/*.json"))
    bucket.configure(tw)
    tw("upload")
    assert all(bucket.has(bundle) for bundle in tw.bundles())
    print(f"{len(tw.bundles())} bundles waited, and were stored afterwards")
