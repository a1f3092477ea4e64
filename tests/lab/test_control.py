"""The control socket: a run is alive while its lock is held, whatever its clients do."""
import array
import fcntl
import json
import os
import select
import socket
import struct
import subprocess
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from network import wait_until

MORE_THAN_FIT = 200
KEPT_MAX = 64


def reply(client):
    return json.loads(client.recv(65536))


@pytest.fixture
def connect(tw, cleanup):
    def one(request=None, name="vm"):
        client = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        client.connect(str(tw.state / "run" / name / "control"))
        client.settimeout(30)
        if request:
            client.send(json.dumps(request).encode())
        return client
    return one


@pytest.fixture
def crowd(connect):
    return lambda **options: [connect(**options) for _ in range(MORE_THAN_FIT)]


@pytest.fixture
def stand_in(tw, cleanup):
    """Holds a live run's lock and journal, and passes each client to a function."""
    def start(serve):
        folder = tw.state / "run/vm"
        folder.mkdir(parents=True)
        (folder / "20260101T000000Z-00000000.json").write_text("{}")
        lock = cleanup.enter_context(open(folder / "lock", "w"))
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 2, 0))
        listener = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(str(folder / "control"))
        listener.listen()

        def run():
            while True:
                try:
                    client = listener.accept()[0]
                except OSError:
                    return
                with client:
                    serve(client)

        thread = threading.Thread(target=run)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
    return start


def send_status(client, **status):
    client.recv(65536)
    with open(os.memfd_create("status"), "w+") as file:
        json.dump({"name": "vm", "state": "recording", **status}, file)
        file.seek(0)
        client.sendmsg([b"{}"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS,
                                  array.array("i", [file.fileno()]))])


def test_idle_clients_keep_no_verb_from_a_live_run(tw, tap, crowd):
    pid = tw.start().pid
    idle = crowd()
    assert tw.status()["pid"] == pid
    assert idle[0].recv(1) == b"" and not select.select([idle[-1]], [], [], 0)[0]
    crowd()
    tw("label", "vm", "job=42")
    assert "salvage" not in tw("cleanup").stdout
    crowd()
    assert tw.stop().manifest["labels"] == {"job": "42"}


def test_a_client_that_asked_once_is_idle_too(tw, tap, connect):
    tw.start()
    for _ in range(MORE_THAN_FIT):
        assert reply(connect({"op": "ping"})) == {}
    tw.stop()


def test_a_console_keeps_its_connection(tw, tap, folder, cleanup, crowd):
    server = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    server.settimeout(30)
    server.bind(str(folder / "serial"))
    server.listen()
    tw.start("--serial", folder / "serial")
    guest = cleanup.enter_context(server.accept()[0])
    guest.settimeout(30)
    wait_until(lambda: tw.status()["serial"][0]["state"] == "connected")
    console = tw.spawn("console", "vm", "--interactive", stdin=subprocess.PIPE, bufsize=0)
    for key in (b"a", b"b"):
        console.stdin.write(key)
        assert guest.recv(1) == key
        crowd()
        tw.status()
    tw.stop()
    assert console.wait(30) == 0


def test_kept_clients_cannot_take_every_slot(tw, tap, connect):
    tw.start()
    replies = [reply(connect({"op": "ping", "keep": True})) for _ in range(MORE_THAN_FIT)]
    assert replies.count({}) == KEPT_MAX and "close one" in replies[-1]["error"]
    tw.stop()


def test_a_client_that_waits_for_the_seal_gets_it(tw, tap, folder, connect, crowd):
    run = tw.record("--kill-after", "1m", "--", "sh", "-c", f"trap '' TERM; touch {folder}/deaf; "
                    f"while [ -e {folder}/deaf ]; do sleep 0.01; done")
    wait_until((folder / "deaf").exists)
    waiting = connect({"op": "stop"})
    wait_until(lambda: tw.status()["state"] == "ending")
    crowd()
    assert tw.status()["state"] == "ending"
    (folder / "deaf").unlink()
    assert reply(waiting)["path"] == str(tw.finish(run).path)


def test_a_request_that_was_closed_unread_is_repeated(tw, stand_in):
    turns = iter([lambda client: None, lambda client: select.select([client], [], [], 30)])
    stand_in(lambda client: next(turns, send_status)(client))
    assert tw.status()["state"] == "recording"


def test_a_run_that_hangs_up_is_not_dead_and_is_not_asked_twice(tw, stand_in):
    requests = []
    stand_in(lambda client: requests.append(client.recv(65536)))
    assert tw.json("status", status=4)["runs"] == [{"name": "vm", "state": "not_responding"}]
    assert len(requests) == 1


def metrics(tw):
    return {(sample.name, *(value for key, value in sample.labels.items() if key != "guest")):
            sample.value
            for family in text_string_to_metric_families(tw("status", "--prometheus").stdout)
            for sample in family.samples}


def test_status_says_how_a_run_captures_and_what_it_held(tw, stand_in):
    stand_in(lambda client: send_status(
        client, capture="inline", capture_reason="the run has a policy\x1b[2J",
        interfaces=[{"name": "tap0", "frames_held": {"from_guest": 5, "to_guest": 0}},
                    {"name": "tap1", "frames_held": {"from_guest": 2, "to_guest": 3}},
                    {"name": "tap2", "frames_held": {"from_guest": 0, "to_guest": 0}}],
        policy={"network_cuts": 3, "cut_causes": {"disk": 2, "new\ncause": 1},
                "dropped": {"unrecorded": 4, "vlan": 1}}))
    lines = [" ".join(line.split()) for line in tw("status").stdout.splitlines()]
    assert r"capture inline (the run has a policy\x1b[2J)" in lines
    assert [line.split(";")[0] for line in lines if line.startswith("held")] == [
        "held 5 frames from the guest, 0 to it", "held 2 frames from the guest, 3 to it"]
    assert r"network cuts the disk was full or failing (2), new\x0acause (1)" in lines
    assert {("tapwitness_frames_held_total", "from_guest"): 7,
            ("tapwitness_frames_held_total", "to_guest"): 3,
            ("tapwitness_capture_mode", "inline"): 1, ("tapwitness_capture_mode", "passive"): 0,
            ("tapwitness_packets_blocked_total",): 1}.items() <= metrics(tw).items()


def test_status_takes_an_older_supervisor_for_passive(tw, stand_in):
    stand_in(lambda client: send_status(client, interfaces=[{"name": "tap0"}], policy={}))
    text = tw("status").stdout
    assert "capture         passive\n" in text and "held" not in text and "cuts" not in text
    assert metrics(tw)["tapwitness_capture_mode", "passive"] == 1
