"""Consoles of every kind, and the operator's view of them."""
import contextlib
import os
import pty
import select
import socket
import subprocess
import time

import pytest

import tracing
from network import wait_until

ALL_BYTES = bytes(range(256)) * 4
pytestmark = pytest.mark.usefixtures("tap")


@pytest.fixture
def listen(folder, cleanup):
    def listener(path=folder / "serial"):
        server = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        server.settimeout(30)
        with contextlib.suppress(FileNotFoundError):
            path.unlink()
        server.bind(str(path))
        server.listen(1)
        return server
    return listener


def accept(server):
    connection = server.accept()[0]
    connection.settimeout(30)
    return connection


@pytest.fixture
def connected(tw, folder, listen, cleanup):
    """Starts a run, and returns the guest's end of its console."""
    def start(*args):
        server = listen()
        tw.start("--serial", folder / "serial", *args)
        return cleanup.enter_context(accept(server))
    return start


def read_until(fd, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([fd], [], [], 30)[0], seen
        more = os.read(fd, 65536)
        assert more, seen
        seen += more
    return seen


@pytest.mark.parametrize("before", ["absent", "stale", "no folder"])
def test_a_socket_that_appears_is_connected(tw, folder, listen, before):
    path = folder / ("not/yet/serial" if before == "no folder" else "serial")
    if before == "stale":
        listen().close()
    tw.start("--serial", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with accept(listen(path)) as guest:
        guest.sendall(ALL_BYTES)
    bundle = tw.stop()
    assert bundle.serial() == ALL_BYTES
    port = bundle.manifest["serial"][0]
    assert (port["kind"], port["bytes"], port["connected_late"]) == ("socket", 1024, False)


def test_timing_gives_the_host_time_of_each_piece(tw, connected):
    guest = connected()
    times = [time.time()]
    for piece in (b"one", b"three", b"eleven"):
        guest.sendall(piece)
        tw.wait_for_serial(piece)
        times.append(time.time())
    lines = [line.split() for line in (tw.stop().path / "serial/0.timing").read_text().splitlines()]
    assert [int(offset) for offset, _ in lines] == [0, 3, 8]
    assert all(times[i] <= float(lines[i][1]) <= times[i + 1] for i in range(3))


def test_a_restarted_hypervisor_is_followed(tw, connected, listen):
    with connected() as guest:
        guest.sendall(b"first ")
        server = listen()
    with accept(server) as guest:
        guest.sendall(b"second")
    assert tw.stop().serial() == b"first second"


def test_being_cut_off_by_a_live_server_is_a_gap(tw, folder, listen):
    server = listen()
    tw.start("--serial", folder / "serial")
    for piece in (b"first ", b"second"):
        with accept(server) as guest:
            guest.sendall(piece)
    bundle = tw.stop("gaps")
    assert bundle.serial() == b"first second" and bundle.causes() == {"serial_disconnected"}


def test_never_connected_is_a_gap(tw, folder):
    tw.start("--serial", folder / "serial")
    bundle = tw.stop("gaps")
    assert bundle.causes() == {"serial_never_connected"}
    assert bundle.manifest["serial"][0]["state"] == "never_connected"


def test_connected_late_is_a_gap(tw, folder, listen):
    with tw.start("--serial", folder / "serial").frozen():
        server = listen()
        time.sleep(0.1)
    accept(server).close()
    bundle = tw.stop("gaps")
    assert bundle.causes() == {"serial_late"} and bundle.manifest["serial"][0]["connected_late"]


@pytest.mark.parametrize("server_exits", [False, True])
def test_a_slot_taken_by_another_client_is_not_a_quiet_guest(tw, folder, listen, server_exits):
    server = listen()
    tw.start("--serial", folder / "serial")
    if server_exits:
        server.close()
    assert tw.stop("gaps").causes() == {"serial_not_served"}


def test_a_slot_that_is_taken_only_at_first_is_a_gap(tw, folder, listen):
    server = listen()
    with socket.socket(socket.AF_UNIX) as other:
        other.connect(str(folder / "serial"))
        with accept(server):
            tw.start("--serial", folder / "serial")
    with accept(server) as guest:
        guest.sendall(b"the rest")
    assert tw.stop("gaps").causes() == {"serial_not_served"}


def test_a_new_server_that_was_never_heard_is_a_gap(tw, connected, listen):
    connected()
    listen()
    assert tw.stop("gaps").causes() == {"serial_disconnected"}


def test_a_quiet_console_is_complete(tw, connected):
    connected()
    assert tw.stop().serial() == b""


def test_a_pty_is_raw_and_does_not_echo(tw):
    master, slave = pty.openpty()
    tw.start("--serial", os.ttyname(slave))
    os.close(slave)
    os.write(master, ALL_BYTES)
    tw.wait_for_serial(ALL_BYTES)
    assert not select.select([master], [], [], 0)[0]
    os.close(master)
    wait_until(lambda: tw.status()["serial"][0]["state"] == "closed")
    bundle = tw.stop()
    assert bundle.serial() == ALL_BYTES and bundle.manifest["serial"][0]["hung_up"]


def test_a_fifo_outlives_its_writers(tw, folder):
    tw.start("--serial", folder / "fifo")
    os.mkfifo(folder / "fifo")
    for piece in (ALL_BYTES, b"again"):
        (folder / "fifo").write_bytes(piece)
    assert tw.stop().serial() == ALL_BYTES + b"again"


def test_a_file_is_followed_through_rotation(tw, folder):
    log = folder / "console.log"
    tw.start("--serial", log)
    with open(log, "wb", buffering=0) as old:
        old.write(b"one ")
        tw.wait_for_serial(b"one ")
        for opened in (2, 3):
            log.rename(folder / f"console.log.{opened}")
            log.touch()
            wait_until(lambda: len(tw.bundles()[0].events("serial_connected")) == opened)
        old.write(b"two ")
    log.write_bytes(b"three")
    assert tw.stop().serial() == b"one two three"


def test_a_file_rotated_between_two_recorders_keeps_its_tail(tw, tap, folder):
    log = folder / "console.log"
    supervisor = tw.start("--serial", log)
    tap.send(range(10))
    tw.wait_for_frames(10)
    with open(log, "wb", buffering=0) as old:
        old.write(b"one ")
        tw.wait_for_serial(b"one ")
        with tracing.next_child_held(supervisor, tw.recorder().kill):
            old.write(b"two ")
            log.rename(folder / "console.log.1")
            log.write_bytes(b"three")
            tw("label", "vm", "rotated=yes")
    assert tw.stop("gaps").serial() == b"one two three"


def test_a_file_rotated_past_the_reader_is_a_gap(tw, folder):
    log = folder / "console.log"
    log.touch()
    with tw.start("--serial", log).frozen():
        for number in range(2):
            log.rename(folder / f"old.{number}")
            log.write_text(f"file {number}")
    tw.wait_for_serial(b"file 1")
    assert tw.stop("gaps").causes() == {"serial_rotation"}


def test_a_file_cut_in_place_is_read_again_and_a_gap(tw, folder):
    log = folder / "console.log"
    tw.start("--serial", log)
    log.write_bytes(b"short")
    tw.wait_for_serial(b"short")
    log.write_bytes(b"and much longer")
    bundle = tw.stop("gaps")
    assert bundle.serial() == b"shortand much longer" and bundle.causes() == {"serial_rotation"}


def test_a_file_that_may_only_have_been_touched_is_kept_with_a_gap(tw, folder):
    log = folder / "console.log"
    log.write_bytes(b"old boot")
    tw.start("--serial", log)
    log.touch()
    tw.wait_for_serial(b"old boot")
    assert tw.stop("gaps").causes() == {"serial_rotation"}


@pytest.mark.parametrize("mode, new", [("ab", b"new"), ("wb", b"a new and longer boot")])
def test_another_runs_output_in_a_file_is_skipped(tw, folder, mode, new):
    log = folder / "console.log"
    log.write_bytes(b"old boot")
    tw.start("--serial", log)
    with open(log, mode) as out:
        out.write(new)
    tw.wait_for_serial(new)
    bundle = tw.stop()
    assert bundle.serial() == new and bundle.manifest["serial"][0]["bytes_skipped"] == 8


def test_past_the_cap_the_guest_is_still_drained(tw, connected):
    connected("--max-serial", "64KiB").sendall(ALL_BYTES * 4096)
    bundle = tw.stop("gaps")
    assert bundle.serial() == ALL_BYTES * 64
    assert bundle.lost("serial_cap") == 4032 << 10
    assert bundle.manifest["serial"][0]["bytes_discarded"] == 4032 << 10


def test_a_console_survives_a_recorder_crash(tw, connected):
    guest = connected()
    guest.sendall(b"before ")
    tw.wait_for_serial(b"before ")
    viewer = tw.spawn("console", "vm")
    read_until(viewer.stdout.fileno(), b"before ")
    tw.recorder().kill()
    guest.sendall(b"after")
    read_until(viewer.stdout.fileno(), b"after")
    assert tw.stop("gaps").serial() == b"before after"


def test_the_view_is_escaped_and_read_only(tw, connected):
    guest = connected()
    viewer = tw.spawn("console", "vm", stdin=subprocess.PIPE)
    viewer.stdin.write(b"reboot\n")
    viewer.stdin.flush()
    hostile = b"ok\r\n\x1b]0;x\x07\x9b\xe2\x80\xae\rover\\end"
    guest.sendall(hostile)
    assert (read_until(viewer.stdout.fileno(), b"end")
            == b"ok\n\\x1b]0;x\\x07\\x9b\\xe2\\x80\\xae\\x0dover\\\\end")
    assert tw.process(viewer.pid).status()["CapEff"] == "0" * 16
    bundle = tw.stop()
    assert viewer.wait(30) == 0 and guest.recv(100) == b"" and bundle.serial() == hostile


def test_a_stuck_viewer_does_not_stall_the_guest(tw, connected):
    guest = connected()
    viewer = tw.spawn("console", "vm")
    guest.sendall(b"hello")
    read_until(viewer.stdout.fileno(), b"hello")
    guest.sendall(ALL_BYTES * 4096)
    assert tw.stop().serial() == b"hello" + ALL_BYTES * 4096


def test_what_is_typed_reaches_the_guest_and_the_bundle(tw, connected):
    guest = connected()
    master, slave = pty.openpty()
    viewer = tw.spawn("console", "vm", "--interactive", stdin=slave, stdout=slave, stderr=slave)
    read_until(master, b"Ctrl-] leaves")
    os.write(master, b"id\r\x03")
    assert read_until(guest.fileno(), b"\x03") == b"id\r\x03"
    os.write(master, b"\x1d")
    assert viewer.wait(30) == 0
    os.close(master)
    os.close(slave)
    bundle = tw.stop()
    assert (bundle.path / "serial/0.input").read_bytes() == b"id\r\x03"
    assert sum(event["sent"] for event in bundle.events("console_input")) == 4
