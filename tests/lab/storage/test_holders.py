"""Holds of several hosts on one run, some of them older versions."""
import json
import re

import pytest

import forge
import stores
from forge import DAY


@pytest.fixture(params=["simple", "versioned", "locked", "garage"])
def shared(request, site, tw, other):
    """A bucket of each kind with a run whose time is up, and two hosts."""
    kind = request.param
    options = {"ObjectLockEnabledForBucket": True} if kind == "locked" else {}
    bucket = stores.Bucket(site.server("garage" if kind == "garage" else "minio"), **options)
    if kind == "versioned":
        bucket.call("put_bucket_versioning", VersioningConfiguration={"Status": "Enabled"})
    return share(bucket, tw, other, kind)


def share(bucket, tw, other, kind, **settings):
    bucket.configure(tw, **settings).configure(other)
    bucket.kind, bucket.bundle = kind, forge.bundle(tw, age=40 * DAY)
    bucket.run, bucket.files = bucket.bundle.id, bucket.bundle.contents()
    bucket.marker = f"evidence/{bucket.run}.hold"
    tw("upload")
    return bucket


def is_kept(bucket):
    """Whole, with the one key that older versions look for, and under legal hold if it can be."""
    start = f"evidence/{bucket.run}/"
    whole = {key[len(start):]: bucket.get(key) for key in bucket.keys(start)} == bucket.files
    return whole and bucket.marker in bucket.keys() and (bucket.kind != "locked" or all(
        bucket.call("head_object", Key=key).get("ObjectLockLegalHoldStatus") == "ON"
        for key in bucket.keys(start)))


def is_empty(bucket):
    return not bucket.run_keys() and (bucket.kind == "garage" or not bucket.run_versions())


def hold_as_format_1(bucket, host=None, reason="old"):
    """The marker and the note, as that version writes them."""
    marker = {"reason": reason, "time": "2026-01-01T00:00:00.000000Z"}
    bucket.put(bucket.marker, json.dumps(marker, indent=2).encode())
    if host:
        note = host.state / f"holds/{bucket.run}.json"
        note.parent.mkdir(parents=True)
        note.write_text(json.dumps({"format": 1, **marker, "store": "marker_only"}))


@pytest.mark.once
def test_the_store_keeps_a_run_until_its_last_holder_lets_go(tw, other, shared):
    tw("hold", shared.run, "--reason", "case 1")
    other("hold", shared.run, "--reason", "case \x1b[2J 2")
    tw("hold", shared.run, "--reason", "another reason, and the same hold")
    assert "case \\x1b[2J 2" in tw("hold", "--release", shared.run).stdout
    assert "by another host" in tw("hold", "--release", shared.run, status=1).stderr
    for host in (tw, other):
        host("cleanup", "--remote")
    assert is_kept(shared) and tw.json("list", "--remote")["bundles"][0]["held"]
    assert other.json("hold", "--release", shared.run)["other_holds"] == []
    tw("cleanup", "--remote")
    assert is_empty(shared)


@pytest.mark.parametrize("first", [True, False], ids=["before ours", "after ours"])
@pytest.mark.once
def test_the_marker_of_an_older_version_keeps_holding(tw, other, shared, first):
    if first:
        hold_as_format_1(shared, other)
    tw("hold", shared.run, "--reason", "new")
    if not first:
        hold_as_format_1(shared, other)
    assert "an older version" in tw("hold", "--release", shared.run).stdout
    tw("cleanup", "--remote")
    assert is_kept(shared)
    tw("hold", shared.run, "--reason", "new")
    other("hold", "--release", shared.run)
    assert is_kept(shared), "that host, once upgraded, ends only its own"
    tw("hold", "--release", shared.run)
    tw("cleanup", "--remote")
    assert is_empty(shared)


def test_upload_puts_back_what_an_older_version_or_a_rule_took(tw, other, locked, proxy):
    shared = share(locked, tw, other, "locked", endpoint=proxy.url, timeout="2s")
    hold_as_format_1(shared, tw)
    assert "legal hold" in tw("upload").stdout and len(shared.keys(shared.marker)) == 2
    assert tw("upload").stdout == ""
    for version in shared.call("list_object_versions")["Versions"]:
        if not version["Key"].startswith(f"{shared.marker}."):
            name = {"Key": version["Key"], "VersionId": version["VersionId"]}
            shared.call("put_object_legal_hold", **name, LegalHold={"Status": "OFF"})
            if version["Key"] == shared.marker:
                shared.call("delete_object", **name)
    other.state.mkdir()
    assert "it is held" in other("cleanup", "--remote", "--dry-run").stdout
    proxy.fault = lambda x: ("legal-hold" in x.path and ".hold" not in x.path
                             and x.refuse(503, "SlowDown"))
    tw("upload", status=4)
    assert tw.json("hold")["holds"][0]["store"] == "pending"
    proxy.fault = lambda x: False
    tw("upload")
    assert is_kept(shared)


def test_another_hosts_hold_covers_an_export_that_comes_later(tw, other, locked):
    shared = share(locked, tw, other, "locked")
    other("hold", shared.run, "--reason", "x")
    tw("export", shared.run)
    tw("upload")
    keys = shared.keys("exports/")
    assert keys and all(shared.call("head_object", Key=key).get("ObjectLockLegalHoldStatus") == "ON"
                        for key in keys)


def test_a_marker_behind_a_delete_marker_still_holds(tw, other, locked):
    shared = share(locked, tw, other, "versioned")
    other("hold", shared.run, "--reason", "x")
    for key in shared.keys(shared.marker):
        shared.call("delete_object", Key=key)
    shared.call("put_object_legal_hold", Key=f"evidence/{shared.run}/manifest.json",
                LegalHold={"Status": "OFF"})
    assert "in the store: it is held" in tw("cleanup", "--remote", "--dry-run").stdout


def test_the_hold_of_a_host_that_is_gone_can_be_ended(tw, other, locked):
    shared = share(locked, tw, other, "locked")
    other("hold", shared.run, "--reason", "x")
    hold_as_format_1(shared)
    tw("hold", shared.run, "--all-hosts", "--reason", "x", status=2)
    tw("hold", "--release", shared.run, "--all-hosts")
    tw("cleanup", "--remote")
    assert is_empty(shared)


def at_each_request(step):
    """Yields a round for each change or listing that a host makes, with step run just before it.

    The list and the manifest stand for the bundle's files.
    """
    for number in range(1000):
        seen, struck = [], []

        def fault(x):
            if re.search(r"\.sig|\.log|\.jsonl|exports|samples|uploads", x.path) or (
                    x.command in ("GET", "HEAD") and "prefix=" not in x.path):
                return
            seen.append(x)
            if len(seen) == number + 1:
                struck.append(step())
        yield fault, struck
        if not struck:
            assert number > 5
            return


@pytest.mark.once
@pytest.mark.parametrize("theirs", ["hold", "release"])
def test_another_host_at_any_moment_of_a_release(tw, other, locked, proxy, theirs):
    shared = share(locked, tw, other, "locked", endpoint=proxy.url)
    hold, release = ("hold", shared.run, "--reason", "x"), ("hold", "--release", shared.run)
    for fault, struck in at_each_request(lambda: other(*(
            hold if theirs == "hold" else release))):
        locked.configure(tw)
        tw(*hold)
        if theirs == "release":
            other(*hold)
        locked.configure(tw, endpoint=proxy.url)
        proxy.fault = fault
        tw(*release)
        if bool(struck) == (theirs == "hold"):
            assert is_kept(shared)
            other(*release)
        assert not shared.keys(shared.marker)
        assert shared.call("head_object", Key=f"evidence/{shared.run}/SHA256SUMS")[
            "ObjectLockLegalHoldStatus"] == "OFF"


def test_a_legal_hold_that_another_host_puts_back_does_not_fail_a_release(tw, other, locked, proxy):
    def hold_after_it(x):
        reply = x.forward()
        other("hold", shared.run, "--reason", "x")
        return x.answer(*reply)

    shared = share(locked, tw, other, "locked", endpoint=proxy.url)
    tw("hold", shared.run, "--reason", "x")
    struck = proxy.once(lambda x: "manifest.json?legal-hold" in x.path, hold_after_it)
    assert "still holds it" in tw("hold", "--release", shared.run).stdout
    assert struck and is_kept(shared)


@pytest.mark.once
@pytest.mark.parametrize("kind", ["simple", "locked"])
def test_a_hold_during_a_cleanup_is_kept_or_refused(tw, other, minio, locked, proxy, kind):
    shared, outcomes = locked if kind == "locked" else minio, set()
    for fault, struck in at_each_request(
            lambda: other("hold", shared.run, "--reason", "x", status=None).returncode):
        proxy.fault = lambda x: False
        share(shared, tw, other, kind, endpoint=proxy.url)
        proxy.fault = fault
        tw("cleanup", "--remote", status=None)
        outcomes.update(struck)
        assert struck != [0] or is_kept(shared)
        other("hold", "--release", shared.run, status=None)
        proxy.fault = lambda x: False
        tw("cleanup", "--remote")
    assert {0, 3} <= outcomes
