"""Whatever is killed and when, the next call leaves a sealed attempt and nothing else."""
import json
import signal

import pytest

from network import wait_until
from verdicts import reasons

WAITS = "say('running'); wait('in'); report()"


def sealed_jobs(tw):
    return [bundle.manifest["job"] for bundle in tw.bundles("box")
            if tw("verify", bundle.path)]


@pytest.mark.parametrize("next_call", ["job recover", "job list", "job work", "cleanup"])
@pytest.mark.parametrize("with_supervisor", [False, True], ids=["alone", "with its supervisor"])
def test_a_job_that_is_killed(tw, box, next_call, with_supervisor):
    run = box.spawn(WAITS)
    qemu = box.reached("in")
    supervisor = tw.supervisor("box")
    with tw.process(run.pid).frozen():
        if with_supervisor:
            supervisor.kill()
        run.kill()
    run.wait()
    assert qemu.ended(30)
    tw(*next_call.split())
    box.assert_nothing_is_left()
    [job] = sealed_jobs(tw)
    assert job["outcome"] == ("unfinished" if with_supervisor else "interrupted")
    assert tw.json("report", "box")["verdict"] == "not analysed"
    assert [state for state, _ in box.states()] == ["failed"]


@pytest.mark.parametrize("victim, status", [("qemu", 1), ("supervisor", 3), ("stop", 3),
                                            (signal.SIGTERM, 1), (signal.SIGINT, 1)])
def test_a_job_ends_in_order_when_a_part_of_it_goes(tw, box, victim, status):
    run = box.spawn(WAITS)
    qemu = box.reached("in")
    if victim == "qemu":
        qemu.kill()
    elif victim == "supervisor":
        tw.supervisor("box").kill()
    elif victim == "stop":
        tw("stop", "box", status=None)
    else:
        run.send_signal(victim)
    summary = json.load(run.stdout)
    assert (run.wait(), summary["verdict"]) == (status, "not analysed"), reasons(summary)
    assert qemu.ended() and len(sealed_jobs(tw)) == 1
    box.assert_nothing_is_left()


@pytest.mark.once
def test_a_kill_at_each_step(tw, box, folder):
    """strace kills the job at its nth call of those that change something, for every n."""
    sample = box.sample("report(('results/a', b'1'))")
    for call in ("fsync", "unlinkat", "clone", "sendmsg"):
        for count in range(1, 99):
            before = len(tw.bundles("box"))
            result = tw("job", "run", "box", sample, status=None, prefix=[
                "strace", "-o", "/dev/null", "-e", f"inject={call}:signal=KILL:when={count}"])
            if result.returncode == 0:
                break
            assert result.returncode == -signal.SIGKILL, result.stderr
            tw("job", "recover")
            box.assert_nothing_is_left()
            assert len(tw.bundles("box")) - before <= 1, (call, count)
    outcomes = {(job["outcome"], job["stage"]) for job in sealed_jobs(tw)}
    assert {("interrupted", "preparing"), ("interrupted", "reported"),
            ("reported", "reported")} <= outcomes


def test_the_next_job_clears_up_for_the_last(tw, box):
    run = box.spawn(WAITS)
    box.reached("in")
    run.kill()
    run.wait()
    assert box.run()[0]["verdict"] == "no red flags"
    assert sorted(job["outcome"] for job in sealed_jobs(tw)) == ["interrupted", "reported"]


def test_it_is_cleared_up_when_its_profile_is_gone(tw, box):
    run = box.spawn(WAITS)
    box.reached("in")
    wait_until(lambda: b"running" in tw.bundles("box")[0].serial())
    run.kill()
    run.wait()
    tw.config.write_text("[broken")
    tw("job", "recover")
    box.assert_nothing_is_left()
    tw.config.write_text("")
    assert "running" in tw("report", "box").stdout
