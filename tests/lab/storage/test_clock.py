"""Nothing goes by age on the word of one clock, and an ordinary host hears nothing of it."""
import email.utils
import json
import os
import re
import time
import uuid

import pytest

import forge
import skew
from forge import DAY
from network import sh, wait_until

YEARS = 3650 * DAY
BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Clocks(skew.Skew):
    """A host's time across reboots, and the verbs that are run under it."""

    def __init__(self, tw, library):
        super().__init__(tw, library)
        self.prefix = []

    def run_for(self, seconds):
        self.boot += seconds
        self.set(seconds)

    def reboot(self, off=0, ntp=None):
        """It has then been up for a minute."""
        (self.tw.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        self.prefix = ["unshare", "--mount", "sh", "-c",
                       f'mount --bind {self.tw.folder}/boot_id {BOOT_ID} && exec "$@"', "-"]
        self.boot = 60 - int(time.clock_gettime(time.CLOCK_BOOTTIME))
        self.set(off + 60, ntp)

    def __call__(self, *args, **options):
        return self.tw(*args, prefix=self.prefix, **options)

    def record(self):
        result = self("record", "--name", "vm", "--interface", "tap0", "--ring-size", "1MiB", "--",
                      "true")
        return self.tw.bundle(result.stdout)

    def is_quiet(self, *args):
        result = self("cleanup", *args)
        return result.stdout + result.stderr == ""

    def disputes(self, *args):
        result = self("cleanup", *args, status=3)
        return "it is only" in result.stdout and "--trust-clock" in result.stderr


@pytest.fixture
def clocks(tw, tap, skew_library):
    return Clocks(tw, skew_library)


def store_ahead(seconds):
    """For the proxy: the store's present is that much later, and its objects so much older."""
    def fault(x):
        status, text, headers = x.forward()
        date = email.utils.formatdate(time.time() + seconds, usegmt=True)
        return x.answer(status, text, {**headers, "Date": date})
    return fault


def test_a_run_under_a_clock_that_was_behind_keeps_both_copies_and_its_lock(tw, clocks, locked):
    locked.configure(tw, "[retention]\nlocal = 2d", object_lock="governance")
    clocks.set(-400 * DAY)
    bundle = clocks.record()
    export = tw.bundle(clocks("export", "vm").stdout)
    clocks.set(400 * DAY, ntp=True)
    clocks("upload")
    assert clocks.disputes()
    assert bundle.path.exists() and export.path.exists()
    head = locked.call("head_object", Key=f"evidence/{bundle.id}/SHA256SUMS")
    assert head["ObjectLockRetainUntilDate"].timestamp() > time.time() + 29 * DAY
    clocks.run_for(2 * DAY + 5)
    assert "removed" in clocks("cleanup").stdout and not bundle.path.exists()


@pytest.mark.parametrize("older_version", [False, True])
@pytest.mark.once
def test_the_store_keeps_such_a_run_on_every_host(tw, other, clocks, bucket, older_version):
    if older_version:
        bundle = forge.bundle(tw, age=400 * DAY, clock={"synchronized": False})
    else:
        clocks.set(-400 * DAY, ntp=True)
        bundle = clocks.record()
        clocks.set(400 * DAY)
    files = len(bundle.contents())
    clocks("upload")
    bucket.configure(other)
    other.state.mkdir()
    for host in (tw, other):
        assert "by the store's dates it is only" in host("cleanup", "--remote", status=3).stdout
    assert len(bucket.run_keys()) == files
    other("cleanup", "--remote", "--trust-clock")
    assert not bucket.run_keys()


@pytest.mark.parametrize("reboots", [False, True])
def test_a_clock_that_jumps_ahead_removes_nothing(tw, clocks, folder, reboots):
    tw.config.write_text("[retention]\nsamples_dir = samples\n")
    (folder / "samples").mkdir()
    (folder / "samples/new").write_text("x")
    bundle = clocks.record()
    if reboots:
        clocks.reboot(off=YEARS)
    else:
        clocks.set(YEARS, ntp=True)
    assert clocks.disputes("--dry-run") and clocks.disputes() and clocks.disputes()
    assert bundle.path.exists() and (folder / "samples/new").exists()
    clocks.set(-YEARS)
    assert clocks.is_quiet()
    clocks.run_for(30 * DAY + 5)
    assert clocks("cleanup").stdout.count("removed") == 2


def test_the_first_cleanup_of_an_upgraded_host(tw, clocks):
    old, new = forge.bundle(tw, age=31 * DAY), forge.bundle(tw)
    clocks.set(YEARS)
    assert clocks.disputes() and new.path.exists()
    clocks.set(-YEARS)
    assert clocks("cleanup").stderr == ""
    assert not old.path.exists() and new.path.exists()


@pytest.mark.once
def test_a_run_that_died_under_a_wrong_clock_outlives_its_salvage(tw, clocks):
    clocks.set(-400 * DAY)
    supervisor, recorder = tw.start(), tw.recorder()
    supervisor.kill()
    assert recorder.ended(30)
    for path in tw.state.glob("evidence/vm/*/**/*"):
        os.utime(path, (time.time() - 400 * DAY,) * 2)
    clocks.reboot(off=400 * DAY, ntp=True)
    assert clocks.disputes()
    tw.bundles()[0].check("gaps")


@pytest.mark.parametrize("off, ntp", [(0, False), (3 * DAY, False), (90 * DAY, True)],
                         ids=["reboot", "weekend", "months with NTP"])
@pytest.mark.once
def test_a_host_that_was_switched_off_goes_on_as_usual(tw, clocks, off, ntp):
    clocks.set(ntp=ntp)
    bundle = clocks.record()
    clocks.run_for(20 * DAY)
    assert clocks.is_quiet()
    clocks.reboot(off)
    clocks.run_for(max(0, 10 * DAY - off))
    assert clocks("cleanup").stderr == "" and not bundle.path.exists()


@pytest.mark.once
def test_a_short_age_is_waited_out_quietly_after_a_pause(tw, clocks):
    tw.config.write_text("[retention]\nraw = 1d\n")
    bundle = clocks.record()
    clocks.reboot(off=5 * DAY)
    assert clocks.is_quiet() and bundle.path.exists()
    clocks.run_for(DAY)
    assert "removed" in clocks("cleanup").stdout


def test_after_a_long_pause_without_ntp_one_word_is_enough(tw, clocks):
    first = clocks.record()
    clocks.run_for(15 * DAY)
    second = clocks.record()
    clocks.reboot(off=20 * DAY)
    assert clocks.disputes()
    clocks("cleanup", "--trust-clock", "--dry-run")
    assert clocks.disputes()
    clocks("cleanup", "--trust-clock")
    assert not first.path.exists() and second.path.exists()
    clocks.run_for(10 * DAY)
    assert clocks("cleanup").stderr == "" and not second.path.exists()


@pytest.mark.once
def test_the_store_confirms_a_pause_as_ntp_does(tw, clocks, proxy):
    """The host's past is moved back, since the store refuses a clock that is ahead."""
    clocks.set(-40 * DAY, ntp=True)
    bundle = clocks.record()
    clocks.reboot(off=40 * DAY - 60, ntp=False)
    proxy.fault = store_ahead(-40 * DAY)
    clocks("upload")
    assert clocks.disputes()
    proxy.fault = store_ahead(0)
    clocks("upload", "--again")
    assert "removed" in clocks("cleanup").stdout and not bundle.path.exists()


@pytest.mark.once
def test_one_word_also_covers_what_an_older_version_left_in_the_store(tw, minio, proxy):
    proxy.configure("[retention]\nraw = 40d")
    bundle = forge.bundle(tw, age=35 * DAY, clock=None)
    tw("upload")
    tw("cleanup", "--remote", "--trust-clock")
    assert minio.has(bundle)
    proxy.configure()
    assert tw("cleanup", "--remote").stderr == "" and not minio.run_keys()


def test_samples_and_parts_in_the_store_go_by_its_own_clock(tw, minio, proxy):
    def both_behind(x):
        status, text, headers = x.forward()
        text = re.sub(rb"(<Initiated>|<LastModified>)[^<]+", rb"\g<1>2001-01-01T00:00:00Z", text)
        return x.answer(status, text, {**headers, "Date": "Mon, 01 Jan 2001 00:00:09 GMT"})

    def no_date(x):
        status, text, headers = x.forward()
        text = re.sub(rb"(<Initiated>|<LastModified>)\d+", rb"\g<1>2001", text)
        return x.answer(status, text, {k: v for k, v in headers.items() if k != "Date"})

    tw.state.mkdir()
    proxy.configure(prefix=f"{minio.name}/")
    minio.put("samples/" + "0" * 64)
    minio.call("create_multipart_upload",
               Key=f"{minio.name}/vm/20200101T000000Z-00000000/serial/0.log")
    for proxy.fault in (both_behind, no_date):
        assert tw("cleanup", "--remote", status=3).stdout.count("by the store's dates") == 2
        assert minio.keys() and minio.uploads(minio.name)
    tw("cleanup", "--remote", "--trust-clock")
    assert not minio.keys() and not minio.uploads(minio.name)


@pytest.mark.once
def test_a_wrong_date_does_not_hide_that_the_bucket_deletes_too_early(tw, clocks, minio):
    minio.configure(tw, "[retention]\nlocal = 0s\nbudget = 1KiB")
    minio.expire(2)
    clocks.set(-400 * DAY)
    bundle = clocks.record()
    clocks.set(400 * DAY)
    clocks("upload")
    assert "deletes too early" in clocks("cleanup", status=3).stderr and bundle.path.exists()


@pytest.mark.parametrize("text", ["", "[]", json.dumps({"format": 1, "origin": 0, "spans": [
    {"boot": "x", "offset": 2 ** 63 - 1, "first": 0, "last": 2 ** 63 - 1}]})],
                         ids=["empty", "no object", "huge"])
def test_a_damaged_log_begins_again(tw, clocks, text):
    old, new = forge.bundle(tw, age=31 * DAY), forge.bundle(tw)
    (tw.state / "clocks.json").write_text(text)
    clocks("cleanup")
    clocks.set(YEARS)
    assert clocks.disputes() and not old.path.exists() and new.path.exists()


def test_a_run_stays_for_the_age_that_its_own_host_gave_it(tw, other, bucket):
    bucket.configure(tw, "[retention]\nraw = 90d\nfailed = 10d\nexport = forever")
    young, old = forge.bundle(tw, age=89 * DAY), forge.bundle(tw, age=91 * DAY)
    failed = forge.bundle(tw, age=11 * DAY, completeness="failed")
    export = forge.bundle(tw, age=999 * DAY, area="exports")
    tw("upload")
    bucket.configure(other, "[retention]\nraw = 1d\nfailed = 1d\nexport = 1d")
    forge.host_key(other)
    assert "raw is 90d on its own host" in other("cleanup", "--remote", "--dry-run").stdout
    other("cleanup", "--remote", "--trust-clock")
    assert [bucket.has(bundle) for bundle in (young, old, failed)] == [True, False, False]
    assert bucket.has(export, "exports/")
    bucket.configure(tw)
    tw("cleanup", "--remote")
    assert not bucket.run_keys(), "its own host may change its mind"


def test_what_an_older_version_stored_is_left_to_its_own_host(tw, other, minio):
    for area in ("evidence", "exports"):
        bundle = forge.bundle(tw, age=200 * DAY, area=area)
        for file, data in bundle.contents().items():
            minio.put(f"{area}/{bundle.id}/{file}", data)
    minio.configure(other)
    forge.host_key(other)
    before = minio.keys()
    assert other("cleanup", "--remote", "--dry-run").stdout.count("gave no age") == 2
    other("cleanup", "--remote", "--trust-clock")
    assert minio.keys() == before
    tw("cleanup", "--remote", "--trust-clock")
    assert not minio.keys()


@pytest.mark.once
def test_a_hosts_word_does_not_vouch_for_another_hosts_dates(tw, other, clocks, minio):
    clocks.set(-400 * DAY)
    bundle = clocks.record()
    clocks.set(400 * DAY, ntp=True)
    clocks("upload")
    minio.configure(other)
    forge.host_key(other)
    stored = minio.call("head_object", Key=f"evidence/{bundle.id}/manifest.json")["LastModified"]
    wait_until(lambda: time.time() > stored.timestamp() + 1)
    other("cleanup", "--trust-clock")
    other("cleanup", "--remote", status=3)
    assert minio.has(bundle)


@pytest.mark.parametrize("first", ["record", "hold"])
@pytest.mark.once
def test_an_upgraded_host_that_first_comes_up_years_ahead(tw, clocks, folder, cleanup, first):
    """The kernel's clock dates the folders, so here it is the one that is ahead."""
    bundle, held = (forge.bundle(tw, name=name, age=YEARS) for name in ("old", "held"))
    (tw.state / "clocks.json").unlink(missing_ok=True)
    (tw.state / "last-sealed").touch()
    # It is mounted only once, since another test's mount namespace could keep it from unmounting.
    sh("mkfs.ext4", "-q", "-d", tw.state, folder / "disk", "256M")
    for path in ("/", "/evidence", "/last-sealed"):
        sh("debugfs", "-w", "-R", f"sif {path} ctime @{int(time.time() - YEARS)}", folder / "disk")
    sh("mount", "-o", "loop", folder / "disk", tw.state)
    cleanup.callback(sh, "umount", "--lazy", tw.state)
    assert tw.state.stat().st_ctime < time.time() - YEARS + DAY
    clocks.record() if first == "record" else clocks("hold", held.id, "--reason", "x")
    assert clocks.disputes() and bundle.path.exists()


@pytest.mark.once
def test_an_export_is_as_old_as_its_run(tw, minio):
    bundle = forge.bundle(tw, age=20 * DAY, clock={"synchronized": True})
    tw("export", bundle.id)
    tw("upload")
    head = minio.call("head_object", Key=f"exports/{bundle.id}/manifest.json")
    assert int(head["Metadata"]["age-seconds"]) > 19 * DAY
