"""A guest remembers names and its lease across a rollover, so the report must too."""
import contextlib
import fcntl
import os
import struct

import pytest

import battery
import forge
import leasing
from battery import RESOLVER, WEB
from messages import connection, dns
from network import GUEST_MAC, sh, wait_until
from packets import GUEST, arp_to_guest, ip, tcp, to_guest, udp

EXPECTED = "[expected]\nname = forge.example\n"
OTHER = "203.0.113.99"
UPLOAD = bytes(1100000)
EARLIER = f"earlier/{GUEST_MAC.replace(':', '-')}.pcapng"


@contextlib.contextmanager
def immutable(folder):
    """As with chattr +i, nothing can be made in it."""
    get_flags, set_flags, flag = 0x80086601, 0x40086602, 0x10
    fd = os.open(folder, os.O_RDONLY)
    flags, = struct.unpack("l", fcntl.ioctl(fd, get_flags, bytes(8)))
    fcntl.ioctl(fd, set_flags, struct.pack("l", flags | flag))
    try:
        yield
    finally:
        fcntl.ioctl(fd, set_flags, struct.pack("l", flags))
        os.close(fd)


class Run:
    """A run that rolls over when it is told to, by being given enough bytes."""

    def __init__(self, tw, wire):
        self.tw, self.wire = tw, wire

    def send(self, *frames):
        for frame in frames:
            self.wire.passes(frame)

    def look_up(self, name, address):
        assert self.wire.passes(ip(RESOLVER, udp(53, 5000, dns(name))))
        assert self.wire.passes(to_guest(RESOLVER, udp(5000, 53, dns(name, address))), False)

    def lease(self, address):
        self.wire.passes(battery.dhcp())
        assert self.wire.passes(leasing.answer(address), False)

    def fill(self):
        for _ in range(2 * 1024 * 1024 // 1400 + 1):
            self.wire.passes(arp_to_guest() + bytes(1400), False)

    def roll(self):
        before = self.tw.status()["run"]
        self.fill()
        wait_until(lambda: (self.tw.status()["previous"] or {}).get("run") == before)


@pytest.fixture
def start(tw, wire, contain):
    def begin(more=""):
        contain(leasing.POLICY + more, "--rollover", "2MiB", nic=f"tap0,mac={GUEST_MAC},ip={GUEST}")
        return Run(tw, wire)
    return begin


def test_an_address_keeps_its_name(tw, start, report):
    run = start()
    run.look_up("git.example", WEB)
    run.look_up("unused.example", OTHER)
    run.roll()
    run.roll()
    run.send(*connection(WEB, 22, b"SSH-2.0-OpenSSH_9.2\r\n"))
    bundle = tw.stop()
    result = report()
    assert (result["verdict"], result["findings"]) == ("no red flags", [])
    assert [(host["name"], host["name_source"]) for host in result["hosts"]] == [
        ("git.example", "dns")]
    # The look-ups themselves are evidence of the bundle that recorded them, and of no other.
    assert result["names"] == ["git.example"] and not result["dns_answers"]
    assert result["totals"]["frames_to_guest"] == bundle.nic["frames_to_guest"]
    assert sh("tshark", "-n", "-r", bundle.path / EARLIER, "-T", "fields", "-e", "dns.qry.name",
              "-e", "dns.a").split() == ["git.example", WEB, "unused.example", OTHER]
    assert not (tw.bundles()[0].path / "earlier").exists()


@pytest.mark.parametrize("address, kinds", [
    (WEB, []), (OTHER, ["upload"]), ("203.0.113.98", ["upload", "bare_address"])])
def test_an_expected_host_stays_expected(tw, start, report, address, kinds):
    run = start(EXPECTED)
    run.look_up("forge.example", WEB)
    run.look_up("paste.example", OTHER)
    run.roll()
    run.send(*connection(address, 443, UPLOAD))
    tw.stop()
    assert report()["kinds"] == kinds


def test_an_address_keeps_each_of_its_names(tw, start, report):
    run = start(EXPECTED)
    run.look_up("forge.example", WEB)
    run.look_up("shop.example", WEB)
    run.roll()
    request = b"POST / HTTP/1.1\r\nHost: forge.example\r\nContent-Length: 1100000\r\n\r\n"
    run.send(*connection(WEB, 80, request + UPLOAD))
    tw.stop()
    result = report()
    assert result["verdict"] == "no red flags"
    assert [(host["name"], host["excuse"]) for host in result["hosts"]] == [
        ("forge.example", "expected")]


def test_the_guests_own_answer_is_not_carried(tw, start, report):
    run = start(EXPECTED + "[egress]\nallow = udp any\n")
    run.send(ip(OTHER, udp(5000, 53, dns("forge.example", WEB))))
    # Nor is one from a server that the guest chose, on a port that is not DNS's.
    run.send(ip(OTHER, udp(5353, 5000, dns("forge.example"))))
    assert run.wire.passes(to_guest(OTHER, udp(5000, 5353, dns("forge.example", WEB))), False)
    run.roll()
    run.send(*connection(WEB, 443, UPLOAD))
    assert not (tw.stop().path / "earlier").exists()
    assert report()["kinds"] == ["upload", "bare_address"]


def test_only_the_latest_answers_are_carried_and_they_do_not_push_the_lease_out(tw, start, report):
    run = start()
    run.lease(GUEST)
    run.look_up("first.example", OTHER)
    for number in range(2500):
        run.look_up(f"h{number}.example", f"198.51.100.{number % 250}")
    run.look_up("last.example", WEB)
    run.roll()
    run.send(*connection(WEB, 22, b"SSH"), *connection(OTHER, 22, b"SSH"))
    earlier = tw.stop().path / EARLIER
    assert 128 * 1024 < earlier.stat().st_size <= 265 * 1024
    assert sh("tshark", "-n", "-r", earlier, "-Y", "dhcp", "-T", "fields", "-e",
              "dhcp.ip.your").split() == [GUEST]
    assert {host["address"]: host["name"] for host in report()["hosts"]} == {
        WEB: "last.example", OTHER: None}


def test_another_lease_is_still_no_forgery(tw, start, report):
    run = start()
    run.lease(leasing.NEXT)
    run.roll()
    run.send(ip(WEB, tcp(443), leasing.NEXT))
    tw.stop()
    result = report()
    assert (result["verdict"], result["codes"]) == ("not analysed", {"other_lease"})


def test_a_lease_that_was_put_right_is_forgotten(tw, start, report):
    run = start()
    run.lease(leasing.NEXT)
    run.lease(GUEST)
    run.roll()
    run.roll()
    wait_until(lambda: tw.status()["previous"]["sha256"])
    assert report(tw.bundles()[-2].id)["verdict"] == "no red flags"
    run.send(ip(WEB, tcp(443), leasing.NEXT))
    tw.stop()
    assert "forged" in report()["codes"]


def test_an_earlier_lease_does_not_hide_that_the_guest_now_gets_none(tw, start, report):
    run = start()
    run.lease(GUEST)
    run.roll()
    run.send(*[battery.dhcp()] * 3)
    tw.stop()
    assert report()["codes"] == {"no_address"}


def test_a_file_that_was_cut_short_gives_what_it_has(tw, start, report):
    run = start()
    run.look_up("git.example", WEB)
    run.look_up("lost.example", OTHER)
    run.roll()
    run.send(*connection(WEB, 22, b"SSH"))
    bundle = tw.stop()
    forge.replace(tw, bundle, EARLIER, (bundle.path / EARLIER).read_bytes()[:-20])
    result = report()
    assert result["hosts"][0]["name"] == "git.example" and not result["cut"]


def test_a_rollover_that_fails_leaves_no_copy_in_the_same_bundle(tw, start):
    run = start()
    run.look_up("git.example", WEB)
    bundle, = tw.bundles()
    with immutable(bundle.path.parent):
        run.fill()
        wait_until(lambda: bundle.events("rollover_failed"))
        run.look_up("later.example", OTHER)
        tw("stop", "vm")
    assert ["later.example"] in bundle.check().fields("dns.qry.name", where="dns")
    assert not (bundle.path / "earlier").exists()
