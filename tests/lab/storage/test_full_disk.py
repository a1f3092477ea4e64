"""A state folder without a free byte, or without a free inode."""
import contextlib
import os
import pathlib

import pytest

import forge
from network import sh, wait_until

MIB = 1 << 20


@pytest.fixture(params=["tmpfs", "inodes", "ext4"])
def fill(request, tw, folder, cleanup):
    """Puts the state folder on a small disk, and returns what fills that up."""
    tw.state.mkdir()
    if request.param == "ext4":
        sh("mkfs.ext4", "-q", "-m", "0", folder / "disk", "24M")
        sh("mount", "-o", "loop", folder / "disk", tw.state)
    else:
        sh("mount", "-t", "tmpfs", "-o", "size=16m,nr_inodes=200,mode=755", "full", tw.state)
    cleanup.callback(sh, "umount", "--lazy", tw.state)
    for name in ("run", "receipts", "holds", "index", "ledger", "ledger/pending"):
        (tw.state / name).mkdir()
    for name in ("head", "ledger.jsonl", ".pending.lock"):
        (tw.state / "ledger" / name).touch()

    def run():
        (tw.state / "junk").mkdir()
        for size in (0,) if request.param == "inodes" else (MIB, 16384, 1024, 1024):
            with contextlib.suppress(OSError):
                while True:
                    with open(tw.state / f"junk/{os.urandom(4).hex()}", "wb", 0) as file:
                        file.write(bytes(size))
                        os.fsync(file.fileno())
    return run


def in_memory(bundle):
    return list(pathlib.Path("/run/tapwitness-receipts").glob(f"*{bundle.path.name}*"))


def test_upload_frees_the_disk_by_itself(tw, minio, fill):
    minio.configure(tw, "[retention]\nlocal = 0s", part_size="5MiB", multipart_threshold="5MiB")
    bundles = [forge.bundle(tw, name=f"vm{size}", size=size, age=5) for size in (6 * MIB, MIB, 9)]
    held = forge.bundle(tw, name="held")
    tw("hold", "held", "--reason", "x")
    keys = sum(len(bundle.contents()) for bundle in (*bundles, held))
    fill()
    result = tw("upload")
    assert "is full" in result.stderr and result.stdout.count("stored") == 4
    assert sum(".hold" not in key for key in minio.run_keys()) == keys and minio.has(held)
    assert held.path.exists() and not any(bundle.path.exists() for bundle in bundles)
    assert all(bundle.id in (tw.state / "deletions.jsonl").read_text() for bundle in bundles)
    assert (tw.state / f"receipts/{held.id}.json").exists()
    assert tw.json("audit")["local"]["runs"]["expired"] == len(bundles)
    assert tw("cleanup").stdout == tw("upload").stdout == ""
    tw("hold", "--release", "held")
    assert not any(map(in_memory, (*bundles, held)))


@pytest.mark.once
def test_a_disk_that_stays_full_is_told_of_until_cleanup_may_free_it(tw, minio, fill):
    minio.configure(tw, "[retention]\nmake_room = no")
    bundle = forge.bundle(tw, size=4 * MIB, age=5, files={
        name: b"" for name in ("policy.conf", "ruleset.nft", "serial/0.timing", "guest.xml")})
    fill()
    assert "not stored; run 'tapwitness upload'" in tw("cleanup", status=3).stderr
    assert "whose time is not up; make room" in tw("upload").stderr
    assert tw.json("list")["bundles"][0]["stored"] and bundle.path.exists()
    assert "is full" in tw("cleanup", status=3).stderr
    minio.put(f"evidence/{bundle.id}/serial/0.log", b"forged")
    tw("upload", "--again", status=3)
    assert not tw.json("list")["bundles"][0]["stored"]
    minio.call("delete_object", Key=f"evidence/{bundle.id}/serial/0.log")
    tw("upload")
    minio.configure(tw, "[retention]\nbudget = 1KiB")
    assert "removed" in tw("cleanup").stdout and not in_memory(bundle)


@pytest.mark.parametrize("verb", ["upload", "cleanup"])
@pytest.mark.once
def test_by_default_the_oldest_stored_bundles_make_room(tw, minio, fill, verb):
    tw.config.write_text(tw.config.read_text() + "[record]\nmax_disk = off\n")
    held, *bundles = [forge.bundle(tw, size=MIB, age=100 - n) for n in range(8)]
    tw("hold", held.id, "--reason", "x")
    if verb == "cleanup":
        tw("upload")
    fill()
    result = tw(verb)
    kept = [bundle.path.exists() for bundle in bundles]
    assert kept == sorted(kept) and not kept[0] and kept[-1] and held.path.exists()
    assert "the disk is nearly full" in result.stdout + result.stderr
    assert all(minio.has(bundle) for bundle in bundles if bundle.path.exists())
    assert all(minio.keys(f"evidence/{bundle.id}/SHA256SUMS") for bundle in bundles)
    assert tw("cleanup").stdout == ""


@pytest.mark.parametrize("limit", ["min_free = 12MiB\nmax_disk = off", "max_disk = 4MiB"])
@pytest.mark.parametrize("fill", ["tmpfs"], indirect=True)
def test_a_guest_that_our_own_limits_stop_can_start_again(tw, tap, minio, fill, limit):
    minio.configure(tw, f"[record]\nring_size = 1MiB\n{limit}")
    bundles = [forge.bundle(tw, size=MIB, age=100 - n) for n in range(5)]
    small = forge.bundle(tw, name="small", age=200)
    record = ("record", "--name", "vm", "--interface", "tap0", "--", "true")
    tw(*record, status=1)
    if "min_free" in limit:
        assert "run 'tapwitness upload'" in tw("cleanup", status=3).stderr
    tw("upload")
    assert bundles[-1].path.exists() and small.path.exists() == ("min_free" not in limit)
    tw(*record)


@pytest.mark.parametrize("fill", ["tmpfs"], indirect=True)
@pytest.mark.once
def test_no_room_is_made_at_the_cost_of_the_last_copy(tw, garage, fill):
    """This store applies its rules without naming a date."""
    garage.call("put_bucket_lifecycle_configuration", LifecycleConfiguration={"Rules": [
        {"ID": "short", "Status": "Enabled", "Filter": {"Prefix": ""}, "Expiration": {"Days": 2}}]})
    bundle = forge.bundle(tw, size=MIB)
    fill()
    assert "that the bucket deletes too early" in tw("upload").stderr and bundle.path.exists()


@pytest.mark.parametrize("fill", ["tmpfs"], indirect=True)
def test_a_live_runs_segments_are_dropped_from_a_full_disk(tw, tap, minio, fill):
    minio.configure(tw, "[retention]\ndrop_segments = yes")
    tw.start("--segment-size", "256KiB", "--min-free", "0")
    tw("upload")
    tap.send(range(800), size=1400, noise=True)
    tw.wait_for_frames(800)
    [journal] = tw.state.glob("run/vm/2*.json")
    wait_until(lambda: journal.read_text().count(".pcapng.zst") >= 3)
    fill()
    assert tw.json("upload")["uploads"][0]["dropped"] >= 3
