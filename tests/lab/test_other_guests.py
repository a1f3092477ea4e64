"""A start beside other guests' dead runs: they are salvaged, and it does not wait for that."""
import contextlib
import fcntl
import grp
import json
import os
import pathlib
import select
import struct

import pytest

from battery import FORGE, NIC, POLICY, WEB
from network import sh, wait_until
from packets import ip, tcp

ALLOWED, DENIED = ip(WEB, tcp(443)), ip(FORGE, tcp(22))
WRITER_BYTE = 2


@contextlib.contextmanager
def still_written(tw, name):
    """Locks a run as its recorder does, which keeps any salvage of it waiting."""
    with open(tw.state / "run" / name / "lock") as lock:
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK,
                    struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, WRITER_BYTE, 1, 0))
        yield


def is_running(*words):
    """Whether some process has those among its arguments."""
    for path in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if set(map(os.fsencode, words)) <= set(path.read_bytes().split(b"\0")):
                return True
    return False


def await_salvage(tw, name):
    wait_until(lambda: (tw.bundles(name)[0].path / "SHA256SUMS.sig").exists()
               and not is_running("__recover", tw.state), "the salvage")
    return tw.bundles(name)[0].check("gaps")


def has_ended(pipe):
    return bool(select.select([pipe], [], [], 20)[0]) and pipe.read() == b""


@pytest.mark.parametrize("verb", ["start", "record"])
def test_a_start_does_not_wait_and_lends_no_descriptor(tw, tap, verb):
    tw.config.write_text("[evidence]\ngroup = daemon\n")
    supervisor = tw.start(name="dead")
    tap.send(range(10))
    ours, theirs = os.pipe()
    with still_written(tw, "dead"), open(ours, "rb") as extra:
        supervisor.kill()
        child = tw.spawn(verb, "--name", "vm", "--ring-size", "4MiB", "--interface", NIC,
                         *(["--", "true"] if verb == "record" else []), pass_fds=[theirs],
                         stdout=theirs, stderr=theirs)
        os.close(theirs)
        assert child.wait(20) == 0
        while select.select([extra], [], [], 20)[0] and os.read(ours, 4096):
            pass
        assert has_ended(extra)
        if verb == "start":
            tw.supervisor()
            tw.stop()
        assert tw.json("status", "dead", status=3)["runs"][0]["state"] == "dead"
    bundle = await_salvage(tw, "dead")
    assert bundle.nic["frames_from_guest"] == 10 and not os.listdir(tw.state / "run")
    assert (bundle.path / "SHA256SUMS").stat().st_gid == grp.getgrnam("daemon").gr_gid


def test_a_dead_guests_tap_is_taken_before_its_salvage(tw, wire, contain, folder):
    supervisor = contain(POLICY, name="dead")
    with still_written(tw, "dead"):
        supervisor.kill()
        child = tw.spawn("start", "--name", "vm", "--ring-size", "4MiB", "--interface", NIC,
                         "--policy", folder / "policy")
        assert child.wait(20) == 0
        tw.supervisor()
        wait_until(lambda: wire.passes(ALLOWED))
        assert not wire.passes(DENIED) and "_dead" not in sh("nft", "list", "tables")
    await_salvage(tw, "dead")
    assert wire.passes(ALLOWED) and not wire.passes(DENIED)
    tw("firewall", "verify")
    tw.stop()


def test_a_dead_guests_tap_is_not_opened_to_a_run_without_a_policy(tw, wire, contain):
    supervisor = contain(POLICY, name="dead")
    with still_written(tw, "dead"):
        supervisor.kill()
        assert tw.spawn("start", "--name", "vm", "--interface", NIC).wait(20) == 1
        assert "closed by tapwitness for dead" in sh("ip", "link", "show", "tap0")
    await_salvage(tw, "dead")


def test_the_rules_of_a_guest_that_may_run_stay_but_leave_the_tap_alone(tw, wire, contain, folder):
    contain(POLICY, name="dead").kill()
    path = tw.state / "run/dead/rules.json"
    record = json.loads(path.read_text())
    record["guest"] = {"link_prefixes": ["tap"], "monitor": "/lxc/dead/command"}
    path.write_text(json.dumps(record))
    contain(POLICY)
    await_salvage(tw, "dead")
    tw("cleanup")
    assert "closed by" not in sh("ip", "link", "show", "tap0")
    assert "_dead" in sh("nft", "list", "tables") and not wire.passes(DENIED)
    tw.stop()


def test_nothing_is_started_for_a_guest_with_nothing_to_salvage(tw, tap):
    tw.finish(tw.record("--", "true", name="idle"))
    (tw.state / "run/idle").mkdir()
    (tw.state / "run/idle/lock").touch()
    with still_written(tw, "idle"):
        child = tw.spawn("record", "--name", "vm", "--ring-size", "4MiB", "--interface", NIC,
                         "--", "true")
        assert child.wait(20) == 0 and not is_running(tw.state)
