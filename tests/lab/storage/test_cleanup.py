"""cleanup and hold: what goes, and above all what does not."""
import glob
import hashlib
import json
import os
import re
import shutil
import time

import pytest

import forge
from forge import DAY
from network import wait_until


def left(*bundles):
    return [bundle.path.exists() for bundle in bundles]


def test_each_class_goes_at_its_own_age_by_its_sealed_end(tw):
    tw.config.write_text("[retention]\nfailed = 2d\n")
    bundles = [forge.bundle(tw, age=days * DAY, **facts) for days, facts in [
        (31, {}), (29, {}), (3, {"completeness": "failed"}), (1, {"completeness": "failed"}),
        (181, {"area": "exports"}), (179, {"area": "exports"})]]
    hashes = {forge.digest(bundle.path / "SHA256SUMS") for bundle in bundles[::2]}
    for path in [bundles[1].path, *bundles[1].path.rglob("*")]:
        os.utime(path, (0, 0))
    lines = tw("cleanup", "--dry-run").stdout.splitlines()
    assert sorted((line.split()[1], line.split(", and ")[1]) for line in lines) == [
        (action, age) for action in ("keep", "remove")
        for age in ("export is 180d", "failed is 2d", "raw is 30d")]
    assert all(left(*bundles)) and not (tw.state / "deletions.jsonl").exists()
    assert len(tw.json("cleanup")["decisions"]) == 3
    assert left(*bundles) == [False, True] * 3
    assert {json.loads(line)["sha256"] for line in open(tw.state / "deletions.jsonl")} == hashes
    assert tw.json("list")["bundles"][0]["local_expires"][:10] == forge.stamp(
        time.time() + DAY)[:10]


def test_a_live_run_and_a_held_bundle_stay(tw, tap):
    tw.config.write_text("[retention]\nraw = 1s\nbudget = 1KiB\n")
    held = forge.bundle(tw, name="old", age=9, size=5000)
    tw("hold", "old", status=2)
    tw("hold", "old", "--reason", "case \x1b[2J 7")
    assert "case \\x1b[2J 7" in tw("hold").stdout and "held" in tw("list").stdout
    tw.start()
    errors = tw("cleanup", status=3).stderr
    assert "over the budget" in errors and "held" in errors and "in live runs" in errors
    bundle = tw.stop()
    assert held.path.exists()
    forge.bundle(tw, name="old", age=5)
    tw("hold", "--release", "old")
    assert "not held" in tw("hold", "--release", held.id, status=1).stderr
    wait_until(lambda: tw("cleanup", status=None).returncode == 0)
    assert left(held, bundle) == [False, False] and not os.listdir(tw.state / "evidence")


def test_with_a_store_nothing_goes_without_its_receipt(tw, minio):
    stored, rewritten = forge.bundle(tw, age=40 * DAY), forge.bundle(tw, age=41 * DAY)
    tw("upload")
    waiting = forge.bundle(tw, age=42 * DAY)
    minio.configure(tw, prefix="elsewhere/")
    assert tw("cleanup", "--dry-run").stdout.count("not stored yet") == 3
    minio.configure(tw)
    sums = rewritten.path / "SHA256SUMS"
    sums.write_text("".join(reversed(sums.read_text().splitlines(True))))
    assert "other content" in tw("cleanup", status=3).stdout
    assert left(stored, rewritten, waiting) == [False, True, True]
    assert not (tw.state / f"receipts/{stored.id}.json").exists()


def test_the_budget_evicts_the_oldest_stored_first(tw, minio):
    stored = [forge.bundle(tw, name=name, age=age, size=100000)
              for name, age in [("b", 30), ("a", 20), ("c", 10)]]
    tw("upload")
    waiting = forge.bundle(tw, age=99, size=100000)
    minio.configure(tw, "[retention]\nbudget = 250kB")
    tw("cleanup")
    assert left(*stored, waiting) == [False, False, True, True]
    minio.configure(tw, "[retention]\nbudget = 50kB")
    assert "not stored" in tw("cleanup", status=3).stderr
    assert left(stored[2], waiting) == [False, True]


def test_a_local_copy_outlives_one_that_the_bucket_deletes_early(tw, minio):
    minio.configure(tw, "[retention]\nlocal = 5s\nbudget = 1KiB")
    bundles = []
    for days in (30, 2):
        minio.expire(days)
        bundles.append(forge.bundle(tw, age=days + 10))
        assert "the bucket deletes it on" in tw("upload").stdout
    header = minio.call("head_object", Key=f"evidence/{bundles[1].id}/SHA256SUMS")["Expiration"]
    assert json.load(open(tw.state / f"receipts/{bundles[1].id}.json"))[
        "x-amz-expiration"] == header
    assert "deletes too early" in tw("cleanup", status=3).stderr
    assert left(*bundles) == [False, True]
    row, = tw.json("list")["bundles"]
    assert row["store_expires"] < row["local_expires"]
    assert row["store_expires"][:10] in tw("list").stdout
    assert all(b["store_expires"] for b in tw.json("list", "--remote", "--expiry")["bundles"])


def test_nothing_is_removed_that_is_not_ours(tw, folder):
    noted, linked, unsigned, plain = (forge.bundle(tw, age=99 * DAY) for _ in range(4))
    moved = forge.bundle(tw, name="moved", age=99 * DAY)
    (noted.path / "notes.txt").write_text("mine")
    (unsigned.path / "SHA256SUMS.sig").unlink()
    for path in (linked.path, moved.path.parent):
        path.symlink_to(shutil.move(path, folder))
    (tw.state / "evidence/vm/readme").write_text("mine")
    (tw.state / f"evidence/vm/.deleting-{linked.path.name}").symlink_to(linked.path.resolve())
    before = [bundle.contents() for bundle in (noted, linked, unsigned, moved)]
    out = tw("cleanup", status=3).stdout
    assert "notes.txt: added" in out and "no signature" in out
    assert [bundle.contents() for bundle in (noted, linked, unsigned, moved)] == before
    assert not plain.path.exists() and (tw.state / "evidence/vm/readme").exists()


def test_samples_are_the_plain_files_of_one_folder(tw, folder):
    samples = folder / "samples"
    (samples / "sub").mkdir(parents=True)
    (samples / "link").symlink_to(tw.config)
    for name in ("old\x1b", "new", "sub/old"):
        (samples / name).write_text(name)
    tw.state.mkdir()
    tw.config.write_text("[retention]\nsamples_dir = samples\n")
    for name in ("old\x1b", "sub/old", "sub", "link"):
        os.utime(samples / name, (1, 1), follow_symlinks=False)
    assert "old\\x1b" in tw("cleanup").stdout
    assert sorted(p.name for p in samples.rglob("*")) == ["link", "new", "old", "sub"]
    assert hashlib.sha256(b"old\x1b").hexdigest() in (tw.state / "deletions.jsonl").read_text()
    forge.host_key(tw)
    (folder / "link").symlink_to(samples)
    for place, status in [("state/keys", 2), (".", 2), ("state", 2), ("link/", 1)]:
        tw.config.write_text(f"[retention]\nsamples = 1s\nsamples_dir = {place}\n")
        tw("cleanup", status=status)
    assert (samples / "new").exists() and (tw.state / "keys/host.key").exists()


@pytest.mark.once
def test_a_kill_leaves_no_half_bundle_that_looks_whole(tw):
    files = {f"network/{n}": b"" for n in range(300)}
    bundles = [forge.bundle(tw, age=99 * DAY, files=files) for _ in range(12)]
    for threshold in (12, 9, 5):
        child = tw.spawn("cleanup")
        while child.poll() is None and len(glob.glob(f"{tw.state}/evidence/vm/*/events.*",
                                                     include_hidden=True)) >= threshold:
            pass
        child.kill()
        child.wait()
        for row in tw.json("list")["bundles"]:
            tw("verify", row["path"])
    tw("cleanup")
    assert not os.listdir(tw.state / "evidence")
    assert all(bundle.id in (tw.state / "deletions.jsonl").read_text() for bundle in bundles)


def test_a_hold_uses_the_legal_hold(tw, locked):
    def states():
        return {locked.call("head_object", Key=key).get("ObjectLockLegalHoldStatus")
                for key in locked.run_keys()}

    early = forge.bundle(tw, age=5)
    tw("hold", "vm", "--reason", "before the upload")
    late = forge.bundle(tw)
    tw("upload")
    shutil.rmtree(late.path)
    assert "5 objects under legal hold" in tw("hold", late.id, "--reason", "gone here").stdout
    assert states() == {"ON"}
    for bundle in (early, late):
        tw("hold", "--release", bundle.id)
    assert states() == {"OFF"} and len(locked.run_versions()) == 10
    tw("hold", "vm/20200101T000000Z-00000000", "--reason", "no such run", status=1)


def test_without_a_legal_hold_it_says_when_the_copy_goes(tw, minio, proxy):
    minio.expire(30)
    bundle = forge.bundle(tw, age=99 * DAY)
    tw("upload")
    day = tw.json("list")["bundles"][0]["store_expires"][:10]
    assert f"will still delete its copy on {day}" in tw("hold", "vm", "--reason", "x").stdout
    proxy.configure(timeout="1s")
    proxy.fault = lambda x: x.reset()
    assert "still held" in tw("hold", "--release", "vm", status=4).stderr
    second = forge.bundle(tw, name="two")
    assert "this host only" in tw("hold", "two", "--reason", "x", status=4).stderr
    proxy.configure()
    proxy.fault = lambda x: False
    tw("upload")
    tw("cleanup")
    assert minio.has(bundle) and f"evidence/{second.id}.hold" in minio.keys()


def test_remote_cleanup_takes_only_our_keys_whose_time_is_up(tw, other, bucket):
    old, held, young = (forge.bundle(tw, age=days * DAY) for days in (31, 32, 29))
    export = forge.bundle(tw, age=31 * DAY, area="exports")
    tw("upload")
    tw("hold", held.id, "--reason", "case")
    foreign = ["evidence/readme", f"evidence/{old.id}/a/b/c", "samples/notes", "x/" + "0" * 64,
               "evidence/live/20200101T000000Z-00000000/network/a.0000.pcapng.zst"]
    for key in [*foreign, "samples/" + "0" * 64]:
        bucket.put(key)
    bucket.configure(other, "[retention]\nsamples_remote = 1s")
    other.state.mkdir()
    before = bucket.keys()
    wait_until(lambda: other("cleanup", "--remote", "--dry-run").stdout.count("would remove") == 2)
    assert bucket.keys() == before
    other("cleanup", "--remote")
    assert set(before) - set(bucket.keys()) == {
        "samples/" + "0" * 64, *(f"evidence/{old.id}/{file}" for file in old.contents())}
    assert bucket.has(held) and bucket.has(young) and bucket.has(export, "exports/")
    assert forge.digest(old.path / "SHA256SUMS") in (other.state / "deletions.jsonl").read_text()


def test_remote_cleanup_frees_versions_and_abandoned_parts(tw, minio, proxy):
    def aged(x):
        if "uploads=" in x.path:
            status, text, headers = x.forward()
            return x.answer(status, re.sub(rb"<Initiated>\d+", b"<Initiated>2001", text), headers)

    minio.call("put_bucket_versioning", VersioningConfiguration={"Status": "Enabled"})
    bundle = forge.bundle(tw, age=31 * DAY)
    tw("upload")
    minio.put(f"evidence/{bundle.id}/serial/0.log", b"newer")
    ours = f"evidence/{minio.name}/20200101T000000Z-00000000/serial/0.log"
    theirs = f"evidence/{minio.name}/theirs"
    for key in (ours, theirs):
        minio.call("create_multipart_upload", Key=key)
    tw("cleanup", "--remote")
    assert not minio.run_versions()
    assert [path for method, path in proxy.seen if method == "DELETE"][0].count("SHA256SUMS?")
    assert len(minio.uploads(minio.name)) == 2
    proxy.fault = aged
    tw("cleanup", "--remote")
    assert [upload["Key"] for upload in minio.uploads(minio.name)] == [theirs]


def test_a_store_that_names_no_date_is_asked_for_its_rules(tw, garage):
    garage.configure(tw, "[retention]\nlocal = 0s")
    bundles = []
    for days in (30, 2):
        garage.expire(days)
        bundles.append(forge.bundle(tw, age=days))
        tw("upload")
    tw("cleanup")
    assert left(*bundles) == [False, True]


def test_an_export_under_a_longer_prefix_is_not_taken_for_a_bundle(tw, minio):
    minio.configure(tw, prefix="tw/", export_prefix="tw/export-")
    export = forge.bundle(tw, age=40 * DAY, area="exports")
    tw("upload")
    tw("cleanup", "--remote")
    assert minio.has(export, "tw/export-")


def test_a_hold_that_comes_too_late_says_so(tw, minio, proxy):
    def waits_for_the_lock(pid):
        return any("->" in line and f" {pid} " in line for line in open("/proc/locks"))

    def hold_meanwhile(_):
        late.append(tw.spawn("hold", bundle.id, "--reason", "x"))
        wait_until(lambda: late[0].poll() is not None or waits_for_the_lock(late[0].pid))

    bundle, late = forge.bundle(tw, age=40 * DAY), []
    tw("upload")
    proxy.once(lambda x: x.command == "DELETE", hold_meanwhile)
    tw("cleanup", "--remote")
    assert late[0].wait(60) == 1 and not minio.run_keys()


def test_a_release_that_fails_half_way_is_undone_by_upload(tw, locked, proxy):
    locked.configure(tw, endpoint=proxy.url)
    forge.bundle(tw)
    tw("upload")
    tw("hold", "vm", "--reason", "x")
    proxy.fault = lambda x: x.command == "DELETE" and x.refuse(403, "AccessDenied")
    tw("hold", "--release", "vm", status=1)
    tw("upload")
    assert {locked.call("head_object", Key=key)["ObjectLockLegalHoldStatus"]
            for key in locked.run_keys()} == {"ON"}
