"""Job boundaries on a live guest: `rollover`, and the wrapper around two of them."""
import os
import socket
import ssl
import subprocess

import pytest

import battery
import controlled
import network
from battery import ADMIN, WEB
from controlled import closed, inspecting, policy, transparent
from packets import GUEST, ip, tcp

EXPECTED = "\n[expected]\nname = a.other.example\n"
LARGE = bytes(1200000)


def roll(tw, *args, **options):
    return tw.bundle(tw("rollover", "vm", *args, **options).stdout).check()


def judged(tw, bundle):
    report = tw.json("report", bundle.id)
    return (report["verdict"], [(finding["kind"], finding["name"]) for finding in
                                report["findings"]])


CLEAN = ("no red flags", [])


def test_no_frame_is_lost_and_each_job_has_only_its_own_labels(tw, tap):
    tw.start("--label", "runner=7", "--label", "job=none")
    with network.Traffic(tap) as traffic:
        tw.wait_for_frames(5)
        roll(tw, "--label", "job=1", "--label", "commit=abc")
        tw("label", "vm", "step=test")
        roll(tw, "--label", "job=2")
        roll(tw)
    tw.stop()
    bundles = tw.bundles()
    assert [bundle.manifest["labels"] for bundle in bundles] == [
        {"runner": "7", "job": "none"},
        {"runner": "7", "job": "1", "commit": "abc", "step": "test"},
        {"runner": "7", "job": "2"}, {"runner": "7", "job": "none"}]
    numbers = [int.from_bytes(data[14:18], "big") for bundle in bundles
               for _, data in bundle.frames()]
    assert numbers == list(range(traffic.sent))


def test_what_was_sent_before_the_call_is_in_the_bundle_that_it_prints(tw, tap):
    tw.start()
    for number in range(10):
        tap.send([number])
        assert len(list(roll(tw).frames())) == 1
    tw.stop()


def test_callers_at_once_each_get_a_bundle(tw, tap):
    tw.start()
    callers = [tw.spawn("rollover", "vm", "--label", f"job={number}") for number in range(6)]
    assert len({caller.communicate()[0] for caller in callers}) == 6
    assert [caller.returncode for caller in callers] == [0] * 6
    tw.stop()
    assert sorted(bundle.manifest["labels"]["job"] for bundle in tw.bundles()[1:]) == list("012345")


def test_a_rollover_that_cannot_be_made_changes_nothing(tw, make_tap):
    assert "no live run" in tw("rollover", "vm", status=1).stderr
    tw.start(*(f"--label=key{number}=1" for number in range(64)))
    assert "not running" in tw("rollover", "vm", status=4).stderr
    make_tap()
    tw.wait_for_link()
    assert "KEY=VALUE" in tw("rollover", "vm", "--label", "job", status=2).stderr
    assert "at most 64" in tw("rollover", "vm", "--label", "job=1", status=2).stderr
    assert tw.stop().manifest["previous"] is None


def exchange(connection, data=b"more"):
    connection.sendall(data)
    assert connection.recv(1) == b"!"


def acknowledge(connection):
    """Answers each message, which ends with an e."""
    while data := connection.recv(1 << 16):
        if data.endswith(b"e"):
            connection.sendall(b"!")


def listen(namespace, port, cleanup):
    with namespace.entered():
        return cleanup.enter_context(socket.create_server(("", port)))


def call(namespace, address, port, cleanup, source=""):
    with namespace.entered():
        return cleanup.enter_context(socket.create_connection((address, port), 30, (source, 0)))


def test_sessions_go_on_and_are_judged_in_each_bundle(tw, internet, contain, cleanup):
    """A login from outside is never the guest's doing. Its own shell is, whenever it speaks."""
    guest = internet.guest()
    contain(battery.POLICY, nic=f"tap0,mac={network.GUEST_MAC},ip={GUEST}")
    guest.boot()
    internet.resolve()
    sshd, server = listen(guest.namespace, 22, cleanup), listen(internet.far, 4444, cleanup)
    guest.run("getent", "ahostsv4", "shell.example")
    login = call(internet.far, GUEST, 22, cleanup, ADMIN), cleanup.enter_context(sshd.accept()[0])
    shell = (call(guest.namespace, WEB, 4444, cleanup), cleanup.enter_context(server.accept()[0]))

    def talk(ends):
        for sender, receiver in (ends, ends[::-1]):
            sender.sendall(b"hello")
            assert receiver.recv(5) == b"hello"

    flagged = ("needs a look", [("unusual_port", "shell.example")])
    talk(login), talk(shell)
    assert judged(tw, roll(tw)) == flagged
    talk(login[::-1])
    assert judged(tw, roll(tw)) == CLEAN
    talk(login), talk(shell)
    assert judged(tw, tw.stop()) == flagged


@pytest.mark.parametrize("expected", ["", EXPECTED], ids=["unexpected", "expected"])
@pytest.mark.parametrize("way", ["proxy", "caught"])
def test_a_tunnel_counts_where_its_bytes_passed(tw, lab, way, expected):
    lab.serve(8443, acknowledge)
    lists = "write = a.other.example:8443\nports = 8443\n"
    guest = lab.start((policy if way == "proxy" else transparent)(lists=lists) + expected)
    if way == "proxy":
        tunnel = guest.tunnel("a.other.example:8443")
    else:
        tunnel = guest.connect(port=8443, address=guest.address_of("a.other.example"))
    upload = CLEAN if expected else ("needs a look", [("upload", "a.other.example")])
    exchange(tunnel, LARGE + b"e")
    first = roll(tw)
    idle = roll(tw)
    exchange(tunnel)
    small = roll(tw)
    exchange(tunnel, LARGE + b"e")
    last = tw.stop()
    bundles = first, idle, small, last
    assert [judged(tw, bundle) for bundle in bundles] == [upload, CLEAN, CLEAN, upload]
    assert [[line["bytes_from_guest"] for line in closed(bundle)] for bundle in bundles] == [
        [len(LARGE) + 1], [0], [4], [len(LARGE) + 1]]
    assert tw.json("report", idle.id)["gateway"] == []
    assert [host["name"] for host in tw.json("report", small.id)["hosts"]] == ["a.other.example"]


def test_an_inspected_session_goes_on(tw, lab):
    guest = lab.start_trusting(inspecting())
    context = ssl.create_default_context(cafile=guest.root)
    with context.wrap_socket(guest.tunnel("read.example:443"),
                             server_hostname="read.example") as session:
        for path in ("/first", "/second"):
            session.sendall(f"GET {path} HTTP/1.1\r\nHost: read.example\r\n\r\n".encode())
            while not session.recv(1000).endswith(b"hello"):
                pass
            bundle = roll(tw)
            assert judged(tw, bundle) == CLEAN
            assert [line["path"] for line in closed(bundle) if not line.get("continued")] == [path]
            assert [host["name"] for host in tw.json("report", bundle.id)["hosts"]] == [
                "read.example"]
    tw.stop()


def test_caps_come_back_only_when_asked(tw, lab):
    guest = lab.start(policy("write_cap = 4KiB\ndns_names = 1"))

    def post(name="a"):
        return guest.fetch("-d", "x" * 3000, f"http://{name}.other.example/")

    assert post() == "hello" and "write_cap" in post()
    roll(tw)
    assert "write_cap" in post() and "REFUSED" in guest.dig("b.other.example")
    roll(tw, "--reset-caps")
    assert post("b") == "hello" and "write_cap" in post()
    assert "REFUSED" in guest.dig("c.other.example")
    assert controlled.refusals(tw.stop()) == ["write_cap", "dns_names"]


@pytest.fixture
def wrap(tw, checkout):
    def run(*args):
        process = subprocess.Popen(
            [checkout / "units/tapwitness-wrap", "--state", tw.state, "vm", *args], text=True,
            env={**tw.env, "TAPWITNESS": str(tw.program)}, stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        tw.children.append(process)
        return process
    return run


JOB = ("--", "sh", "-c", "echo begun; read -r status; exit $status")


def finish(process, status=0):
    errors = process.communicate(f"{status}\n", timeout=120)[1]
    return process.returncode, errors


def test_the_wrapper_judges_each_job_by_itself(tw, wire, contain, wrap):
    contain(battery.POLICY)
    forbidden = ip(battery.FORGE, tcp(22))

    job = wrap("--label", "job=1", *JOB)
    assert job.stdout.readline() == "begun\n" and not wire.passes(forbidden)
    # As a rollover by time or by size would, so that the attempt is not in the last bundle.
    assert roll(tw).manifest["labels"] == {"job": "1"}
    status, errors = finish(job)
    assert status == 3 and battery.FORGE in errors

    assert not wire.passes(forbidden)
    assert finish(wrap("--label=job=2", *JOB))[0] == 0
    assert finish(wrap(*JOB), 7)[0] == 7
    assert tw.status()["labels"] == {}

    job = wrap(*JOB)
    assert job.stdout.readline() == "begun\n"
    tw.stop()
    contain(battery.POLICY)
    status, errors = finish(job)
    assert status == 4 and "breaks off" in errors
    tw.stop()


def test_the_wrapper_runs_no_job_that_would_go_unrecorded(wrap, folder):
    status, errors = finish(wrap("--", "touch", folder / "ran"))
    assert status == 1 and "not started" in errors and not os.path.exists(folder / "ran")
    assert finish(wrap("true"))[0] == 2
