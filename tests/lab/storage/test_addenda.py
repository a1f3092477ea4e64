"""What is added after the seal goes wherever its bundle goes, and never changes it."""
import hashlib
import json
import os
import pathlib
import shutil

import pytest

import forge
from network import sh, wait_until


@pytest.fixture
def add(tw):
    def run(*args, **options):
        return tw.bundle(tw(*args, "--addendum", **options).stdout)
    return run


@pytest.fixture
def annotated(tw, add):
    def make(age=5):
        bundle = forge.bundle(tw, age=age)
        add("attach", "vm", "-", "--as", "dropped.txt", input="evil")
        add("label", bundle.id, "family=none")
        return bundle
    return make


def hash_of(bundle):
    return hashlib.sha256((bundle.path / "SHA256SUMS").read_bytes()).hexdigest()


def test_it_is_signed_names_its_bundle_and_shows_everywhere(tw, add):
    bundle = forge.bundle(tw)
    before = bundle.contents()
    assert "--addendum" in tw("label", "vm", "a=b", status=1).stderr
    first = add("attach", "vm", "-", "--as", "dropped.txt", input="evil")
    second = add("label", bundle.id, "family=\x1b[2Jnone")
    assert bundle.contents() == before
    for addendum in (first, second):
        sh("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=addendum.path)
        sh("openssl", "pkeyutl", "-verify", "-pubin", "-inkey", bundle.key, "-rawin", "-in",
           "SHA256SUMS", "-sigfile", "SHA256SUMS.sig", cwd=addendum.path)
        assert addendum.manifest["bundle_sha256"] == hash_of(bundle)
        assert addendum.manifest["time"] > bundle.manifest["ended"]
    assert second.manifest["previous_sha256"] == hash_of(first)
    assert (first.path / "attachments/dropped.txt").read_text() == "evil"

    for shown in (tw.json("verify", "vm"), tw.json("report", "vm"), tw.json("list")["bundles"][0],
                  tw.json("report", "vm", "--summary")):
        assert [(row["number"], row["labels"], [file["bytes"] for file in row["attachments"]])
                for row in shown["addenda"]] == [(1, {}, [4]), (2, {"family": "\x1b[2Jnone"}, [])]
    for verb in (["verify"], ["list"], ["report"], ["report", "--html"]):
        text = tw(*verb, "vm").stdout
        assert "dropped.txt" in text and "family=" in text and "\x1b" not in text
    assert "dropped.txt" not in pathlib.Path(tw("export", "vm").stdout.strip(),
                                             "report.json").read_text()


@pytest.mark.parametrize("harm, problem", [
    ("echo good >001/attachments/dropped.txt", "changed or cut"),
    ("rm -r 001", "the one before it was removed"),
    ("rm 002/SHA256SUMS.sig", "removed"),
    ("mv 002 003", "the one before it was removed"),
    ("rm -r 00?; cp -r $OTHER/001 .", "belongs to another bundle"),
    ("touch notes", "added")])
def test_tampering_is_found(tw, annotated, harm, problem):
    other, bundle = annotated(9), annotated()
    sh("sh", "-ec", harm, cwd=tw.state / "addenda" / bundle.id,
       env={**os.environ, "OTHER": tw.state / "addenda" / other.id})
    assert problem in tw("verify", "vm", status=3).stdout
    assert "addendum" in tw("report", "vm", status=3).stderr
    tw("verify", other.id)


def test_only_an_intact_sealed_run_takes_one(tw):
    bundle = forge.bundle(tw, age=5)
    tw.start()
    assert "not sealed" in tw("label", "vm", "a=b", "--addendum", status=4).stderr
    tw("stop", "vm", status=None)
    tw("start", "--name", "vm", "--interface", "tap0", "--policy", "missing", status=2)
    assert "last start" in tw("label", "vm", "a=b", "--addendum", status=1).stderr
    (bundle.path / "manifest.json").write_text("{}")
    assert "seal is broken" in tw("label", bundle.id, "a=b", "--addendum", status=3).stderr
    assert not list(tw.state.glob("addenda/*/*"))


def test_many_at_once_form_one_chain(tw):
    forge.bundle(tw)
    callers = [tw.spawn("label", "vm", f"n={n}", "--addendum") for n in range(8)]
    assert [caller.wait() for caller in callers] == [0] * 8
    assert sorted(row["labels"]["n"] for row in tw.json("verify", "vm")["addenda"]) == list(
        "01234567")


@pytest.mark.parametrize("flags", [[], ["--addendum"]], ids=["live", "sealed"])
def test_a_folder_is_attached_without_following_its_links(tw, folder, flags):
    results = folder / "out"
    (results / "a b").mkdir(parents=True)
    files = {"a b/c.txt": "1", "a_b_c.txt": "2", ".hidden": "3", "x" * 200 + ".exe": "4"}
    for name, text in files.items():
        (results / name).write_text(text)
    (results / "key").symlink_to(tw.state / "keys/host.key")
    (results / "keys").symlink_to(tw.state / "keys")
    os.mkfifo(results / "pipe")
    tw.start()
    if flags:
        tw("stop", "vm", status=None)
    said = tw("attach", "vm", f"{results}/", *flags, status=3)
    assert said.stderr.count("left out") == 3

    for number in range(29):
        (results / str(number)).touch()
    assert "nothing was attached" in tw("attach", "vm", results, "--as", "more", *flags,
                                        status=1).stderr
    (results / "0").unlink()
    if not flags:
        assert "nothing was attached" in tw("attach", "vm", results, "--as", "more",
                                            status=1).stderr
    holder = tw.bundle(said.stdout or tw("stop", "vm", status=None).stdout)
    listed = holder.manifest["attachments"]
    assert {row["source"]: (holder.path / row["file"]).read_text() for row in listed} == {
        f"out/{name}": text for name, text in files.items()}
    assert listed[-1]["file"].endswith("x.exe")
    assert len(tw.json("verify", "vm")["addenda"]) == len(flags)


def test_it_is_stored_and_fetched_with_its_bundle(tw, bucket, annotated, add, other, folder):
    bundle = annotated()
    tw("upload")
    late = add("label", "vm", "late=yes")
    assert [(row["kind"], row["number"]) for row in tw.json("upload")["uploads"]] == [
        ("addendum", 3)]
    assert bucket.has(bundle)
    assert bucket.get(f"evidence/{bundle.id}.addendum-003/manifest.json") == late.contents()[
        "manifest.json"]
    [row] = tw.json("list", "--remote")["bundles"]
    assert (row["addenda_stored"], row["files"]) == (3, len(bundle.contents()))

    bucket.configure(other)
    fetch = ("fetch", "vm", "--key", bundle.key, "--output")
    assert len(other.json(*fetch, folder / "copy")["addenda"]) == 3
    assert "late=yes" in other("report", f"{folder}/copy/", "--key", bundle.key).stdout
    assert (folder / "copy.addenda/001/attachments/dropped.txt").read_text() == "evil"

    bucket.put(f"evidence/{bundle.id}.addendum-001/attachments/dropped.txt", b"good")
    assert "addendum 001" in other(*fetch, folder / "changed", status=3).stdout
    bucket.put(f"evidence/{bundle.id}.addendum-003/SHA256SUMS", b"forged")
    shutil.rmtree(folder / "copy.addenda")
    assert "no trusted key" in other(*fetch, folder / "forged", status=3).stderr


def expire(tw, *args):
    wait_until(lambda: tw("cleanup", *args) and not tw.bundles(), "its time to be up")


def test_it_expires_with_its_bundle_and_not_before_it_is_stored(tw, minio, annotated, add):
    bundle = annotated()
    tw("upload")
    add("label", "vm", "late=yes")
    minio.configure(tw, "[retention]\nlocal = 0s")
    assert "not stored yet" in tw("cleanup", "--dry-run").stdout
    tw("cleanup")
    assert len(tw.json("verify", "vm")["addenda"]) == 3
    tw("upload")
    expire(tw)
    assert not list(tw.state.glob("addenda/*"))
    assert {path.suffix for path in tw.state.glob("receipts/*/*")} == {".index"}
    log = [json.loads(line) for line in (tw.state / "deletions.jsonl").read_text().splitlines()]
    assert [line["what"] for line in log] == [
        bundle.id, *(f"{bundle.id} (addendum {number})" for number in (1, 2, 3))]

    tw("cleanup", "--remote")
    assert len(minio.keys(f"evidence/{bundle.id}.")) == 10
    minio.configure(tw, "[retention]\nraw = 1s\nfailed = 1s")
    wait_until(lambda: tw("cleanup", "--remote", status=None) and not minio.run_keys())


def test_a_hold_covers_it_also_when_it_comes_later(tw, locked, annotated, add, other):
    def holds():
        return {locked.call("head_object", Key=key).get("ObjectLockLegalHoldStatus", "OFF")
                for key in locked.keys(f"evidence/{bundle.id}.addendum")}

    bundle = annotated()
    tw("upload")
    locked.configure(other)
    other("hold", bundle.id, "--reason", "case 7")
    assert holds() == {"ON"}
    add("label", "vm", "late=yes")
    tw("upload")
    assert holds() == {"ON"}
    other("hold", bundle.id, "--release")
    assert holds() == {"OFF"}

    tw("hold", "vm", "--reason", "case 8")
    locked.configure(tw, "[retention]\nlocal = 0s\nraw = 1s\nfailed = 1s")
    wait_until(lambda: tw("cleanup", "--remote", "--dry-run").stdout.count("it is held") == 5)
    tw("cleanup", "--remote")
    assert len(tw.json("verify", "vm")["addenda"]) == 3 and holds() == {"ON"}
