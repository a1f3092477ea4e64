"""How a run ends, is salvaged, rolls over and copes with its disk."""
import concurrent.futures
import contextlib
import grp
import hashlib
import os
import pathlib
import random
import shutil
import signal
import subprocess
import time

import pytest

import tracing
from network import Traffic, sh, wait_until
from product import NIC

FIRST = list(range(1000))


def test_command_starts_once_armed_and_its_status_is_kept(tw, tap):
    script = 'echo chatter; "$@" status vm; exit 7'
    result = tw("record", "--name", "vm", "--interface", NIC, "--", "sh", "-c", script, "sh",
                *tw.argv())
    assert result.stdout.count("\n") == 1
    assert "chatter" in result.stderr and "vm  recording" in result.stderr
    manifest = tw.bundle(result.stdout).check().manifest
    assert (manifest["end_reason"], manifest["command"]["exit_status"]) == ("command_exit", 7)


def test_a_command_that_dies_with_the_recorder_ends_the_run(tw, tap, folder):
    child = tw.record("--", "sh", "-c", f"echo $$ > {folder}/new; mv {folder}/new {folder}/pid; "
                      "exec sleep 100")
    wait_until((folder / "pid").exists)
    command, recorder = tw.process(int((folder / "pid").read_text())), tw.recorder()
    with tw.supervisor().frozen():
        recorder.kill()
        command.kill()
    child.wait(30)
    assert tw.finish(child, "gaps").manifest["end_reason"] == "command_exit"


def test_a_command_that_cannot_start_fails_the_run(tw, tap):
    bundle = tw.finish(tw.record("--", "/no/such/program"), "failed")
    assert bundle.manifest["end_reason"] == "command_failed"


def test_at_the_deadline_command_gets_sigterm(tw, tap):
    manifest = tw.finish(tw.record("--timeout", "200ms", "--", "sleep", "100")).manifest
    assert (manifest["end_reason"], manifest["command"]["signal"]) == ("deadline", signal.SIGTERM)


def test_a_stubborn_command_and_its_children_get_sigkill(tw, tap, folder):
    script = f"trap '' TERM; sleep 100 & echo $! > {folder}/pid.new; mv {folder}/pid.new " \
             f"{folder}/pid; wait"
    run = tw.record("--kill-after", "200ms", "--", "sh", "-c", script)
    wait_until((folder / "pid").exists)
    child = tw.process(int((folder / "pid").read_text()))
    tw("stop", "vm")
    assert tw.finish(run).manifest["command"]["signal"] == signal.SIGKILL and child.ended()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_seals(tw, tap, number):
    run = tw.record()
    tap.send(FIRST)
    tw.recorder().signal(number)
    run.send_signal(number)
    bundle = tw.finish(run)
    assert bundle.numbers() == FIRST and bundle.manifest["end_reason"] == "signal"


def test_stop_cuts_the_grace_short_and_can_be_repeated(tw, tap):
    supervisor = tw.start("--grace", "1h")
    tap.close()
    tw.wait_for_link("gone")
    path = tw.stop().path
    assert supervisor.ended(30) and not os.listdir(tw.state / "run")
    assert tw.stop().path == path
    assert "no live run" in tw("stop", "other", status=1).stderr


def test_an_older_bundle_does_not_stand_in_for_a_failed_start(tw, tap):
    tw.finish(tw.record("--timeout", "1ms"))
    tw("start", "--name", "vm", "--interface", "tap0,mac=oops", status=2)
    assert "last start of vm failed" in tw("stop", "vm", status=1).stderr
    path = tw.finish(tw.record("--timeout", "1ms")).path
    assert tw.stop().path == path


def test_stop_after_the_run_ended_by_itself(tw, tap):
    assert tw.start("--timeout", "1s").ended(30)
    assert tw.stop().manifest["end_reason"] == "deadline"


def test_start_holds_none_of_the_callers_descriptors(tw, tap):
    reading, writing = os.pipe()
    tw("start", "--name", "vm", "--interface", NIC, pass_fds=[writing])
    tw.supervisor()
    os.close(writing)
    os.set_blocking(reading, False)
    assert os.read(reading, 1) == b""
    os.close(reading)
    tw.stop()


def test_only_one_of_many_starts_gets_the_name(tw, tap):
    def start(_):
        return tw("start", "--name", "vm", "--interface", NIC, "--ring-size", "1MiB", status=None)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(pool.map(start, range(6)))
    tw.supervisor()
    assert sorted(result.returncode for result in results) == [0, 1, 1, 1, 1, 1]
    assert sum("already being recorded" in result.stderr for result in results) == 5
    tw.stop()
    assert len(tw.bundles()) == 1


def test_a_frozen_run_is_not_taken_for_dead(tw, tap):
    supervisor = tw.start()
    with supervisor.frozen():
        assert tw("cleanup").stdout == ""
        assert tw.json("status", status=4)["runs"][0]["state"] == "not_responding"
        tap.send(FIRST)
    assert tw.stop().numbers() == FIRST


def test_runs_in_the_same_second_keep_their_order(tw, tap):
    paths = []
    for _ in range(5):
        tw.start("--ring-size", "1MiB")
        paths.append(tw("stop", "vm").stdout.strip())
    assert [entry["path"] for entry in tw.json("list")["bundles"]] == paths
    assert tw.json("verify", "vm")["path"] == paths[-1]


def test_the_supervisor_answers_while_a_segment_is_salvaged(tw, tap):
    supervisor = tw.start()
    tap.send(FIRST)
    tw.wait_for_frames(len(FIRST))
    with tracing.next_child_held(supervisor, tw.recorder().kill) as verb:
        assert verb == "__salvage"
        tw("label", "vm", "job=42")
        assert tw.status()["recorder_restarts"] == 0
    wait_until(lambda: tw.status()["recorder_restarts"] == 1)
    bundle = tw.stop("gaps")
    assert bundle.numbers() == FIRST and bundle.manifest["labels"] == {"job": "42"}


@pytest.mark.parametrize("rescuer", ["cleanup", "start", "stop"])
def test_a_killed_run_is_salvaged(tw, tap, rescuer):
    supervisor = tw.start()
    tw("label", "vm", "job=42")
    tap.send(FIRST)
    supervisor.kill()
    assert tw.json("status", status=3)["runs"][0]["state"] == "dead"
    assert "cleanup" in tw("verify", "vm", status=4).stderr
    assert "would salvage" in tw("cleanup", "--dry-run").stdout
    assert tw.json("list")["bundles"][0]["state"] == "dead"
    if rescuer == "start":
        tw.start(name="other")
        tw.stop(name="other")
        wait_until(lambda: not (tw.state / "run/vm").exists(), "the salvage")
    else:
        tw(*{"cleanup": ["cleanup"], "stop": ["stop", "vm"]}[rescuer], status=None)
    bundle = tw.bundles()[0].check("gaps")
    assert bundle.numbers() == FIRST and bundle.nic["frames_from_guest"] == 1000
    assert (bundle.causes(), bundle.manifest["labels"]) == ({"interrupted"}, {"job": "42"})
    assert not os.listdir(tw.state / "run")


def test_a_power_cut_that_tears_files_is_salvaged(tw, tap):
    supervisor, recorder = tw.start(), tw.recorder()
    tap.send(FIRST, size=1000, noise=True)
    tw.wait_for_frames(1000)
    with supervisor.frozen():
        recorder.kill()
        supervisor.kill()
    bundle = tw.bundles()[0]
    os.truncate(bundle.segments()[0], 700000)
    os.truncate(bundle.segments()[0], 800000)
    with open(bundle.path / "events.jsonl", "ab") as events:
        events.write(b'{"time":"2026\0\0\0')
    tw("cleanup")
    kept = bundle.check("gaps").numbers()
    assert kept == FIRST[:len(kept)] and len(kept) == bundle.nic["frames_from_guest"] > 500
    assert bundle.events()[-1]["event"] == "sealing"


@pytest.mark.parametrize("seed", range(6))
def test_kills_at_random_moments_leave_truthful_bundles(tw, tap, seed):
    chance = random.Random(seed)
    with Traffic(tap, size=600, noise=True):
        for _ in range(3):
            run = tw.spawn("record", "--name", "vm", "--interface", NIC, "--ring-size", "4MiB",
                           "--segment-size", "64KiB", "--rollover", "256KiB", "--timeout", "700ms")
            time.sleep(chance.choice([chance.uniform(0, 0.1), chance.uniform(0, 0.9)]))
            victims = [run.pid]
            if chance.random() < 0.5:
                run.send_signal(signal.SIGSTOP)
                with contextlib.suppress(FileNotFoundError):
                    children = pathlib.Path(f"/proc/{run.pid}/task/{run.pid}/children")
                    victims = [*map(int, children.read_text().split()), run.pid]
            for pid in victims if run.poll() is None else []:
                os.kill(pid, signal.SIGKILL)
            run.wait()
        tw.finish(tw.record("--timeout", "100ms"))
    for bundle in tw.bundles():
        interrupted = bundle.manifest["end_reason"] == "interrupted"
        bundle.check("gaps" if interrupted else "complete")
        numbers = bundle.numbers() if bundle.segments() else []
        assert all(later - earlier == 1 for earlier, later in zip(numbers, numbers[1:]))
        assert len(numbers) == sum(n["frames_from_guest"] for n in bundle.manifest["interfaces"])
    assert not os.listdir(tw.state / "run")


def test_a_crashed_recorder_is_restarted_and_the_gap_is_exact(tw, tap):
    tw.start()
    with Traffic(tap) as traffic:
        for restarts in range(1, 4):
            tw.wait_for_frames(traffic.sent + 100)
            tw.recorder().kill()
            wait_until(lambda: tw.status()["recorder_restarts"] == restarts)
        tw.wait_for_frames(traffic.sent + 100)
    bundle = tw.stop("gaps")
    kept = bundle.numbers()
    assert kept == sorted(set(kept)) and kept[-1] == traffic.sent - 1
    assert bundle.causes() == {"recorder_crash"}
    assert len(kept) + bundle.lost("recorder_crash") == traffic.sent


@pytest.mark.once
def test_a_hung_recorder_is_replaced(tw, tap):
    tw.start()
    recorder = tw.recorder()
    recorder.signal(signal.SIGSTOP)
    tap.send(FIRST)
    assert recorder.ended(60)
    assert tw.stop("gaps").numbers() == FIRST


@pytest.mark.parametrize("limit", ["1s", "512KiB"])
def test_rollover_chains_bundles_and_loses_nothing(tw, tap, folder, limit):
    os.mkfifo(folder / "fifo")
    tw.start("--rollover", limit, "--serial", folder / "fifo", "--label", "runner=7")
    printed = b""
    with Traffic(tap, size=400) as traffic:
        while len(tw.bundles()) < 3:
            piece = b"%d," % traffic.sent
            (folder / "fifo").write_bytes(piece)
            printed += piece
            assert traffic.thread.is_alive()
            time.sleep(0.01)
    last = tw.stop()
    bundles = [bundle.check() for bundle in tw.bundles()]
    assert [n for bundle in bundles for n in bundle.numbers()] == list(range(traffic.sent))
    assert sum(bundle.nic["frames_from_guest"] for bundle in bundles) == traffic.sent
    assert b"".join(bundle.serial() for bundle in bundles) == printed
    for older, newer in zip(bundles, bundles[1:]):
        digest = hashlib.sha256((older.path / "SHA256SUMS").read_bytes()).hexdigest()
        assert newer.manifest["previous"] == {"run": older.path.name, "sha256": digest}
        assert older.manifest["next"] == newer.path.name
        assert older.manifest["end_reason"] == "rollover"
    assert last.path == bundles[-1].path and last.manifest["labels"] == {"runner": "7"}


def test_a_burst_rolls_over_without_meeting_the_cap(tw, tap):
    tw.start("--rollover", "1MiB", "--max-packets", "1MiB")
    tap.send(range(8000), size=1400)
    tw.stop()
    assert sum(bundle.check().nic["frames_from_guest"] for bundle in tw.bundles()) == 8000


def test_a_hole_near_a_rollover_shows_in_its_own_bundle_and_the_exit_status(tw, tap):
    tw.start("--rollover", "1s", "--ring-size", "1MiB")
    with tw.recorder().frozen():
        time.sleep(1.5)  # The cut is ordered, which shows nowhere.
        tap.send(range(3000), size=1000)
        earlier = len(tw.bundles()) - 1
    wait_until(lambda: len(tw.bundles()) >= earlier + 3)
    result = tw("stop", "vm", status=3)
    assert "earlier bundle" in result.stderr and tw.bundle(result.stdout).check()
    assert [bundle.causes() for bundle in tw.bundles()[earlier:][:2]] == [{"ring_overflow"}] * 2


def test_an_orphaned_recorder_needs_no_new_segment(tw, tap):
    supervisor = tw.start("--segment-size", "64KiB")
    with tw.recorder().frozen():
        tap.send(FIRST, size=200)
        supervisor.kill()
    assert tw.stop("gaps").numbers() == FIRST


def test_the_packet_cap_keeps_the_start_and_counts_the_rest(tw, tap):
    tw.start("--max-packets", "100KiB")
    tap.send(FIRST, size=980)
    bundle = tw.stop("gaps")
    assert bundle.numbers() == FIRST[:100] and bundle.lost("packet_cap") == 900


def fill(disk):
    with contextlib.suppress(OSError), open(disk / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    assert shutil.disk_usage(disk).free == 0


def test_the_floor_stays_free(tw, tap, small_disk):
    tw.start("--min-free", "4MiB")
    tap.send(range(7000), size=1400, noise=True)
    tw.wait_for_frames(7000)
    assert shutil.disk_usage(small_disk).free >= (4 << 20) - 16384
    bundle = tw.stop("gaps")
    assert len(bundle.numbers()) + bundle.lost("low_space") == 7000
    refusal = tw("start", "--name", "vm", "--interface", NIC, "--min-free", "7MiB", status=1)
    assert "min_free" in refusal.stderr and len(tw.bundles()) == 1


@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_still_seals(tw, tap, small_disk, folder, killed):
    os.mkfifo(folder / "fifo")
    supervisor = tw.start("--min-free", "0", "--serial", folder / "fifo")
    tap.send(range(100), size=1400, noise=True)
    tw.wait_for_frames(100)
    fill(small_disk)
    tap.send(range(100, 1000), size=1400, noise=True)
    (folder / "fifo").write_bytes(bytes(200000))
    tw.wait_for_frames(1000)
    wait_until(lambda: tw.status()["serial"][0]["bytes_discarded"] == 200000)
    tw("label", "vm", "late=1")
    assert "min_free" in tw("attach", "vm", __file__, status=1).stderr
    if killed:
        supervisor.kill()
    bundle = tw.stop("gaps")
    assert bundle.numbers() == FIRST[:100] and bundle.manifest["labels"] == {"late": "1"}
    assert bundle.nic["frames_lost"] == 900 and bundle.causes() - {"interrupted"} == {"disk_full"}
    assert bundle.manifest["serial"][0]["bytes_discarded"] == 200000


def test_recording_resumes_when_there_is_room_again(tw, tap, small_disk):
    tw.start()
    fill(small_disk)
    tap.send(range(500))
    tw.wait_for_frames(500)
    (small_disk / "filler").unlink()
    tap.send(range(500, 1000))
    bundle = tw.stop("gaps")
    assert bundle.numbers() == FIRST[500:] and bundle.lost("disk_full") == 500


def test_a_write_that_fails_half_way_is_cut_back_to_a_record(tw, tap):
    tw("start", "--name", "vm", "--interface", NIC, prefix=["prlimit", "--fsize=500000"])
    tw.supervisor()
    tap.send(FIRST, size=1400, noise=True)
    bundle = tw.stop("gaps")
    assert bundle.causes() == {"write_error"}
    assert 0 < len(bundle.numbers()) == 1000 - bundle.lost("write_error")


def test_the_recorder_is_confined(tw, tap):
    tw.env["AWS_SECRET_ACCESS_KEY"] = "secret"
    tw.start()
    recorder = tw.recorder()
    tasks = list(pathlib.Path(f"/proc/{recorder.pid}/task").iterdir())
    assert len(tasks) == 3
    for task in tasks:
        status = dict(line.split(":\t") for line in (task / "status").read_text().splitlines())
        assert "0" not in status["Uid"].split() + status["Gid"].split()
        assert (status["Groups"].strip(), status["Seccomp"], status["NoNewPrivs"]) == ("", "2", "1")
        assert {status[key] for key in ("CapEff", "CapPrm", "CapBnd", "CapAmb")} == {"0" * 16}
    assert pathlib.Path(f"/proc/{recorder.pid}/environ").read_bytes() == b""
    assert f"pid={recorder.pid}," not in sh("ss", "--packet", "--processes")
    tw.stop()


@pytest.mark.parametrize("with_group", [False, True])
def test_evidence_is_for_root_and_the_configured_group(tw, tap, folder, with_group):
    group = grp.getgrnam("daemon")
    if with_group:
        tw.config.write_text("[evidence]\ngroup = daemon\n")
    (folder / "console").touch()
    old_mask = os.umask(0o077 if with_group else 0)
    tw.start("--serial", folder / "console")
    os.umask(old_mask)
    tw("attach", "vm", tw.config)
    bundle = tw.stop()

    def readable(path, gid):
        return subprocess.run(["cat", path], user=12345, group=gid, extra_groups=[],
                              capture_output=True).returncode == 0

    for path in filter(pathlib.Path.is_file, bundle.path.rglob("*")):
        assert readable(path, group.gr_gid) == with_group and not readable(path, 12345)
    assert not readable(tw.state / "keys/host.key", group.gr_gid)
