"""The queue, whose callers are not trusted."""
import contextlib
import os
import shutil
import signal
import subprocess
import urllib.request

import pytest

import stores
from network import wait_until
from receiver import Receiver
from sandbox import sha256

NOBODY = 65534


def test_requests_are_run_in_order_exported_and_posted(tw, box, cleanup):
    receiver = cleanup.enter_context(contextlib.closing(Receiver(box.folder)))
    box.configure(receiver.section)
    first = box.request("wait('in'); report()")
    box.await_a_later_time()
    second = box.request("report(status=b'1')")
    assert box.states() == sorted([("queued", first), ("queued", second)])
    worker = tw.spawn("job", "work")
    box.reached("in")
    assert box.states() == [("queued", second), ("running", first)]
    late = box.sample("report(status=b'2')", ".exe").stem
    (box.queue / f"{late}.request").touch()
    box.open("in")
    assert worker.wait(60) == 0 and not list(box.queue.iterdir())
    assert box.states() == sorted(("done", name) for name in (first, second, late))
    assert sorted((notice["job"]["exit_status"], notice["job"]["sample_sha256"])
                  for notice in receiver.accepted) == [(0, first), (1, second), (2, late)]
    assert len(list(tw.state.glob("exports/box/*/report.html"))) == 3
    box.assert_nothing_is_left()


def test_a_duplicate_is_skipped_until_the_profile_changes(tw, box):
    for runs, policy in ((1, ""), (1, ""), (2, "# changed\n")):
        (box.folder / "policy").write_text(f"[egress]\nmode = isolated\n{policy}")
        box.request("report()")
        tw("job", "work", "box")
        assert len(tw.bundles("box")) == runs and not list(box.queue.iterdir())


def test_a_sample_that_is_asked_for_while_it_runs_is_run_once(tw, box):
    box.configure(parallel=2)
    box.request("wait('in'); report()")
    worker = tw.spawn("job", "work")
    box.reached("in")
    box.request("wait('in'); report()")
    box.request("wait('next'); report()")
    box.reached("next")
    box.open("in")
    box.open("next")
    assert worker.wait(60) == 0 and len(tw.bundles("box*")) == 2


def test_a_job_that_failed_can_be_asked_for_again(tw, box):
    for runs in (1, 2):
        name = box.request("")
        tw("job", "work", status=3)
        assert len(tw.bundles("box")) == runs and box.states() == [("failed", name)]


def test_no_more_run_than_parallel_with_any_number_of_workers(tw, box):
    box.configure(parallel=2)
    for gate in "abc":
        box.request(f"wait('{gate}'); report()")
    workers = [tw.spawn("job", "work") for _ in range(2)]
    wait_until(lambda: len(list(box.folder.glob("gates/*"))) == 2)
    assert [state for state, _ in box.states()] == ["queued", "running", "running"]
    for gate in "abc":
        box.open(gate)
    assert [worker.wait(60) for worker in workers] == [0, 0]
    assert [state for state, _ in box.states()] == ["done"] * 3 and len(tw.bundles("box*")) == 3


def test_a_sample_is_what_its_hash_says(tw, box):
    names = [sha256(b"%d" % n) for n in range(4)]
    (box.samples / names[0]).write_text("wait('never')")
    (box.folder / "secret").write_text("1")
    (box.samples / names[1]).symlink_to(box.folder / "secret")
    os.mkfifo(box.samples / names[2])
    for name in names:
        tw("job", "submit", "box", name.upper())
    tw("job", "work", status=3)
    errors = {job["sample_sha256"]: job["error"] for job in tw.json("job", "list")["jobs"]}
    assert "has other content" in errors[names[0]] and "in none of the" in errors[names[3]]
    assert len(errors) == 4 and not tw.bundles("box") and not list(box.queue.iterdir())


def test_links_and_odd_names_are_refused_and_never_followed(tw, box):
    good = box.request("report()")
    names = [f"{box.sample(f'wait({n})').name}.request" for n in range(6)]
    kept = box.folder / "kept"
    kept.touch()
    (box.queue / names[0]).symlink_to(kept)
    os.link(kept, box.queue / names[1])
    os.mkfifo(box.queue / names[2])
    (box.queue / names[3]).write_text("policy = open")
    (box.queue / names[4] / "deep").mkdir(parents=True)
    for odd in (names[5].upper(), f"{names[5]}.tmp", "--help.request", "a\n\x1b[2J\udcff.request"):
        (box.queue / odd).touch()
    errors = tw("job", "work", status=3).stderr
    assert "refused 9 " in errors and kept.exists() and not list(box.queue.glob("[!.]*"))
    assert [state for state, _ in box.states()] == ["done"] + ["refused"] * 9
    assert "\x1b" not in errors + tw("job", "list").stdout and ("done", good) in box.states()
    tw("job", "work")


def test_a_flood_is_refused_past_the_limit_and_the_earlier_requests_run(tw, box):
    box.configure(queue_limit=2)
    names = [box.request(f"report(status=b'{n}')") for n in range(2)]
    assert "try again" in tw("job", "submit", "box", "0" * 64, status=4).stderr
    box.await_a_later_time()
    for number in range(3000):
        (box.queue / f"{number:064x}.request").touch()
    errors = tw("job", "work", status=3).stderr
    assert "refused 3000 " in errors and len(errors.splitlines()) < 20
    assert [name for state, name in box.states() if state == "done"] == sorted(names)
    assert len(box.states()) == 22 and not list(box.queue.iterdir())


def test_submit_needs_only_the_folder(tw, box, folder):
    (folder / "requests").mkdir()
    box.configure(queue="requests")
    tw.program = shutil.copy(tw.program, folder)
    name = box.sample("report()").name
    assert "cannot write in" in tw("job", "submit", "box", name, status=1, user=NOBODY).stderr
    os.chown(folder / "requests", NOBODY, -1)
    tw("job", "submit", "box", name, user=NOBODY)
    assert "SHA-256" in tw("job", "submit", "box", "../x", status=2, user=NOBODY).stderr
    tw("job", "work")
    assert box.states() == [("done", name)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_worker_that_is_ended_loses_no_request(tw, box, number):
    first = box.request("wait('in'); report()")
    worker = tw.spawn("job", "work")
    qemu = box.reached("in")
    second = box.request("report()")
    worker.send_signal(number)
    assert worker.wait(60) in (4, -signal.SIGKILL) and qemu.ended(30)
    tw("job", "work")
    assert box.states() == [("done", second), ("failed", first)]
    assert len(list(tw.state.glob("exports/box/*/report.html"))) == 2
    box.assert_nothing_is_left()


def test_a_sample_comes_from_the_bucket_and_its_page_goes_there(tw, box, plain_build, cleanup):
    server = cleanup.enter_context(contextlib.closing(stores.Server("minio", plain_build)))
    bucket = stores.Bucket(server).configure(tw)
    receiver = cleanup.enter_context(contextlib.closing(Receiver(box.folder)))
    store = tw.config.read_text()
    name, forged = sha256(b"report()"), sha256(b"other")
    bucket.put(f"samples/{name}", b"report()")
    bucket.put(f"samples/{forged}", b"wait('never')")
    box.configure(store.replace(f":{server.port}", ":9") + "timeout = 1s\n")
    tw("job", "submit", "box", name)
    assert "from the store" in tw("job", "work", status=4).stderr
    assert box.states() == [("queued", name)]

    box.configure(store + receiver.section)
    tw("job", "submit", "box", forged)
    assert "has other content" in tw("job", "work", status=3).stderr
    assert box.states() == [("done", name), ("failed", forged)] and bucket.has(tw.bundles("box")[0])
    [notice] = receiver.accepted
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            notice["report_url"]) as page:
        assert name.encode() in page.read()


def test_each_profile_has_its_own_queue(tw, box):
    box.configure(tw.config.read_text().split("[job box]")[1].join(("[job other]", ""))
                  .replace("198.18.0.2", "198.18.0.9"))
    box.request("wait('in'); report()")
    tw("job", "submit", "other", box.sample("wait('too'); report()").name)
    worker = tw.spawn("job", "work", stderr=subprocess.DEVNULL)
    for step in (box.reached, box.open):
        step("in")
        step("too")
    assert worker.wait(60) == 0
    assert [job["profile"] for job in tw.json("job", "list", "other")["jobs"]] == ["other"]
