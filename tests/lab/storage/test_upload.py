"""upload, against real stores and through a proxy that breaks things."""
import contextlib
import email.utils
import json
import os
import pty
import subprocess
import time

import pytest

import faults
import forge
import stores
from network import sh, wait_until

MIB = 1 << 20
PARTS = {"part_size": "5MiB", "multipart_threshold": "5MiB"}


def receipt(tw, bundle):
    path = tw.state / f"receipts/{bundle.id}.json"
    return path.exists() and json.loads(path.read_text())


def test_a_recorded_bundle_arrives_whole_under_any_prefix(tw, tap, bucket, other):
    tw.config.write_text("")
    tw.start("--ring-size", "1MiB")
    tap.send(range(10))
    bundle = tw.stop()
    tw("upload", status=2)
    assert tw("upload", "--if-configured").stdout == ""
    prefix = "a b+c/é&=%20?'<$>/"
    bucket.configure(tw, prefix=prefix)
    assert f"{bundle.id}: stored" in tw("upload").stdout
    assert bucket.has(bundle, prefix)
    assert receipt(tw, bundle)["sha256"] == forge.digest(bundle.path / "SHA256SUMS")
    bundle.check()
    assert tw("upload").stdout == ""
    assert "already stored" in tw("upload", "vm").stdout
    bucket.configure(other, prefix=prefix, endpoint=f"http://localhost:{bucket.server.port}",
                     addressing="virtual")
    other("fetch", bundle.id, "--output", other.folder / "copy", "--key", bundle.key)
    tw.bundle(other.folder / "copy").check()


def test_a_large_file_goes_in_equal_parts_and_the_list_goes_last(tw, minio, proxy, garage):
    bundle = forge.bundle(tw, size=11 * MIB)
    garage.configure(tw, **PARTS)
    tw("upload")
    assert garage.has(bundle)
    proxy.configure()
    tw("upload")
    assert minio.has(bundle), "a receipt from one store does not count for another"
    key = f"evidence/{bundle.id}/serial/0.log"
    sizes = [minio.call("head_object", Key=key, PartNumber=n)["ContentLength"] for n in (1, 2, 3)]
    assert sizes == [5 * MIB, 5 * MIB, MIB]
    seen = [(method, path) for method, path in proxy.seen if "/index/" not in path]
    writes = [path for method, path in seen if method in ("PUT", "POST")]
    assert [path.split("/")[-1] for path in writes[-2:]] == ["SHA256SUMS.sig", "SHA256SUMS"]
    assert seen[:seen.index(("PUT", writes[-1])) + 2][-1] == ("HEAD", writes[-1])


@pytest.mark.parametrize("size", [1000, 6 * MIB])
def test_other_content_is_never_overwritten_and_holds_nobody_up(tw, bucket, size):
    bucket.configure(tw, **PARTS)
    taken, changed, good = (forge.bundle(tw, age=age, size=size) for age in (30, 20, 10))
    key = f"evidence/{taken.id}/serial/0.log"
    bucket.put(key, bytes(size), Metadata={"sha256": forge.digest(taken.path / "serial/0.log")})
    (changed.path / "serial/0.log").write_bytes(bytes(size))
    errors = tw("upload", status=3).stderr
    assert "different content" in errors and "has changed" in errors
    assert bucket.get(key) == bytes(size) and bucket.has(good)
    assert f"evidence/{changed.id}/serial/0.log" not in bucket.keys()
    assert [key for key in bucket.keys() if key.endswith("SUMS")] == [
        f"evidence/{good.id}/SHA256SUMS"]
    assert not receipt(tw, taken) and not receipt(tw, changed)
    assert not bucket.uploads(changed.id)


def test_again_mends_a_copy_that_the_store_has_lost(tw, minio):
    bundle = forge.bundle(tw)
    tw("upload")
    minio.call("delete_object", Key=f"evidence/{bundle.id}/serial/0.log")
    tw("upload", "vm", "--again")
    assert minio.has(bundle)
    minio.put(f"evidence/{bundle.id}/serial/0.log", b"forged")
    tw("upload", "--again", status=3)
    assert not receipt(tw, bundle), "cleanup would take the only good copy"


def test_what_is_not_stored_is_never_passed_over_in_silence(tw, tap, minio, folder):
    stray = forge.bundle(tw, name="stray")
    signed = stray.contents()
    (stray.path / "unpacked").write_text("")
    assert "unpacked: added" in tw("upload", status=3).stdout
    assert len(minio.keys()) == len(signed)
    (tw.state / "evidence/moved").symlink_to(folder)
    assert "is a link" in tw("upload", status=3).stderr
    (tw.state / "evidence/moved").unlink()
    supervisor = tw.start()
    assert tw("upload").stdout == ""
    assert "not sealed" in tw("upload", "vm", status=4).stdout
    supervisor.kill()
    assert "its run died" in tw("upload", status=4).stdout


@pytest.mark.once
def test_many_small_files_are_guarded_as_well_as_a_few(tw, bucket):
    forge.bundle(tw, age=9, files={f"network/{n}": b"x" for n in range(120)})
    taken = forge.bundle(tw)
    bucket.put(f"evidence/{taken.id}/manifest.json", b"theirs")
    bucket.configure(tw, parallel=1)
    tw("upload", status=3)
    assert bucket.get(f"evidence/{taken.id}/manifest.json") == b"theirs"


@pytest.mark.once
def test_slow_refusals_use_up_the_timeout_and_not_seven_attempts(tw, proxy):
    forge.bundle(tw)
    proxy.configure(timeout="2s", parallel=1)
    proxy.fault = lambda x: time.sleep(0.8) or x.answer(504)
    tw("upload", status=4)
    assert [path.endswith("?lifecycle=") for _, path in proxy.seen] == [True, True, False, False]


def is_part(x):
    return "partNumber=" in x.path


def test_every_passing_fault_is_outlasted(tw, minio, proxy):
    def small(name):
        return lambda x: x.command == "PUT" and x.path.endswith(name)

    bundle = forge.bundle(tw, size=11 * MIB, files={"serial/1.log": os.urandom(6 * MIB)})
    struck = [proxy.once(when, action) for when, action in [
        (is_part, lambda x: x.rfile.read(MIB) and x.reset()),
        (is_part, lambda x: x.refuse(503, "SlowDown")),
        (is_part, lambda x: x.refuse(400, "RequestTimeout")),
        (small("events.jsonl"), lambda x: x.answer(429, b"<html>slow down")),
        (small("manifest.json"), lambda x: x.forward() and x.reset()),
        (small("SHA256SUMS"), lambda x: x.stall()),
        (lambda x: x.completes and "0.log" in x.path,
         lambda x: x.refuse(200, "InternalError", before="  \n ")),
        (lambda x: x.completes and "0.log" in x.path, lambda x: x.answer(200, b"<CompleteMul")),
        (lambda x: x.completes and "1.log" in x.path, lambda x: x.forward() and x.reset()),
        (lambda x: x.command == "HEAD", lambda x: x.answer(502)),
    ]]
    tw("upload")
    assert all(struck) and minio.has(bundle) and receipt(tw, bundle)


@pytest.mark.parametrize("lie", [
    lambda x: x.command == "PUT" and x.path.endswith("manifest.json") and x.answer(200),
    lambda x: x.completes and x.refuse(200, "InternalError"),
], ids=["dropped", "error inside 200"])
def test_a_store_that_only_says_yes_earns_no_receipt(tw, minio, proxy, lie):
    bundle = forge.bundle(tw, size=6 * MIB)
    proxy.fault = lie
    tw("upload", status=4)
    assert not receipt(tw, bundle) and f"evidence/{bundle.id}/SHA256SUMS" not in minio.keys()


def test_the_refusals_of_r2_and_b2(tw, minio, proxy):
    def r2(x):
        if x.path.split("?")[0].strip("/") == minio.name and "list-type" not in x.path:
            return x.refuse(403, "AccessDenied")
        if any(name.lower().startswith("x-amz-checksum") for name in x.headers):
            return x.refuse(400, "InvalidRequest")
        if x.command == "PUT" and x.path.endswith("manifest.json"):
            return x.forward() and x.refuse(403, "ObjectLockedByBucketPolicy")

    for fault in r2, lambda x: "If-None-Match" in x.headers and x.refuse(501, "NotImplemented"):
        bundle = forge.bundle(tw, size=6 * MIB)
        proxy.fault = fault
        tw("upload")
        assert minio.has(bundle)
    proxy.fault = r2
    assert "administrator" in tw("lifecycle", "check", status=4).stderr
    tw("fetch", bundle.id, "--output", tw.folder / "copy")
    assert len(tw.json("list", "--remote")["bundles"]) == 2


@pytest.mark.parametrize("fault", [None, lambda x: x.refuse(503, "SlowDown"), lambda x: x.stall()],
                         ids=["refused", "503", "silent"])
@pytest.mark.once
def test_while_the_store_is_away_it_gives_up_and_then_tries_at_once(tw, minio, proxy, fault):
    bundles = [forge.bundle(tw, age=age) for age in range(40)]
    proxy.fault = fault
    proxy.configure(timeout="2s", parallel=2, endpoint=proxy.url if fault else "http://127.0.0.1:1")
    assert "cannot get through" in tw("upload", status=4).stderr
    assert not any(receipt(tw, bundle) for bundle in bundles)
    assert not any(bundles[0].path.name in path for _, path in proxy.seen), "it went on to the end"
    minio.configure(tw)
    tw("upload")
    assert all(receipt(tw, bundle) for bundle in bundles)


def test_one_key_that_always_fails_holds_nobody_up(tw, minio, proxy):
    bad, good = forge.bundle(tw, age=9), forge.bundle(tw)
    proxy.configure(parallel=1)
    proxy.fault = lambda x: bad.id in x.path and x.refuse(500, "InternalError")
    tw("upload", status=4)
    assert minio.has(good) and not receipt(tw, bad)


def test_after_a_kill_the_finished_parts_are_not_sent_again(tw, minio, proxy):
    bundle = forge.bundle(tw, size=16 * MIB)
    proxy.configure(parallel=1, timeout="60s")
    struck = proxy.once(lambda x: "partNumber=3" in x.path, lambda x: x.stall())
    child = tw.spawn("upload")
    wait_until(lambda: struck)
    assert stores.SECRET not in open(f"/proc/{child.pid}/cmdline").read()
    child.kill()
    child.wait()
    assert tw.json("list", "--remote")["bundles"][0]["state"] == "unfinished"
    assert "no finished bundle" in tw("fetch", bundle.id, "--output", tw.folder / "x",
                                      status=1).stderr
    proxy.seen.clear()
    tw("upload")
    assert [path.split("partNumber=")[1][0] for _, path in proxy.seen
            if "partNumber" in path] == ["3", "4"]
    assert minio.has(bundle)


def test_parts_that_the_store_has_forgotten_are_sent_anew(tw, minio, proxy):
    bundle = forge.bundle(tw, size=6 * MIB)
    proxy.fault = lambda x: x.completes and x.refuse(503, "SlowDown")
    tw("upload", status=4)
    upload, = minio.uploads(bundle.id)
    minio.call("abort_multipart_upload", Key=upload["Key"], UploadId=upload["UploadId"])
    proxy.fault = lambda x: False
    tw("upload")
    assert minio.has(bundle)


def test_two_at_once_send_each_file_once(tw, minio, proxy):
    bundles = [forge.bundle(tw, age=age) for age in range(12)]
    for child in [tw.spawn("upload") for _ in range(2)]:
        assert child.wait(60) == 0 and all(receipt(tw, bundle) for bundle in bundles)
    puts = [path for method, path in proxy.seen if method == "PUT"]
    assert len(puts) == len(set(puts)) == len(minio.keys()) == 12 * 6, "five files and an index"


def test_the_bar_and_the_bandwidth_limit(tw, minio):
    forge.bundle(tw, size=MIB)
    ours, theirs = pty.openpty()
    began = time.monotonic()
    child = tw.spawn("upload", "--bandwidth", "1MiB/s", stderr=theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert child.wait(60) == 0 and time.monotonic() - began > 0.9
    assert b"[####" in shown and b"of 1.0 MiB" in shown and shown.endswith(b"\r\x1b[K")


def test_segments_of_a_live_run_are_stored_dropped_and_fetched(tw, tap, minio, folder):
    minio.configure(tw, "[retention]\ndrop_segments = yes")
    tw.start("--segment-size", "1MiB")
    tap.send(range(2500), size=1400, noise=True)
    tw.wait_for_frames(2500)
    wait_until(lambda: tw("upload") and len(minio.run_keys()) >= 3)
    assert all(key.endswith(".pcapng.zst") for key in minio.run_keys())
    bundle = tw.bundle(tw("stop", "vm").stdout)
    dropped = bundle.manifest["dropped_segments"]
    assert len(dropped) >= 3 and not any((bundle.path / name).exists() for name in dropped)
    assert sorted(tw.json("verify", "vm")["in_store"]) == sorted(dropped)
    sh("cp", "-r", bundle.path, folder / "part")
    assert "not checked" in tw("verify", folder / "part", status=4).stdout
    key = f"evidence/{bundle.id}/{min(dropped)}"
    segment = minio.get(key)
    minio.call("delete_object", Key=key)
    assert "the store has lost it" in tw("upload", status=3).stderr
    minio.put(key, segment)
    tw("upload")
    tw("fetch", "vm", "--output", folder / "part")
    assert tw.bundle(folder / "part").check().manifest == bundle.manifest
    minio.call("delete_object", Key=key)
    assert f"{min(dropped)}: removed" in tw("fetch", "vm", "--output", folder / "x",
                                            status=3).stdout


@pytest.mark.once
def test_segments_that_are_dropped_at_once_all_go(tw, tap, minio):
    minio.configure(tw, "[retention]\ndrop_segments = yes", parallel=32)
    tw.start("--segment-size", "64KiB")
    tap.send(range(4000), size=1400, noise=True)
    tw.wait_for_frames(4000)
    [bundle] = tw.bundles()
    journal = tw.state / f"run/{bundle.id}.json"
    wait_until(lambda: journal.read_text().count(".pcapng.zst") > 60)
    [row] = tw.json("upload")["uploads"]
    assert row["dropped"] == row["segments"] > 50


def test_only_a_segment_that_is_gone_is_signed_as_dropped(tw, tap, minio):
    tw.start("--segment-size", "64KiB")
    tw("attach", "vm", tw.config)
    tap.send(range(300), size=1400, noise=True)
    wait_until(lambda: tw("upload") and len(minio.run_keys()) >= 3)
    [bundle] = tw.bundles()
    gone, kept, misdated = (str(path.relative_to(bundle.path)) for path in bundle.segments()[:3])
    size, stored = (bundle.path / gone).stat().st_size, forge.stamp(1e9)
    with open(tw.state / f"receipts/{bundle.id}.progress", "a") as notes:
        for name in (gone, kept, misdated, "attachments/tapwitness.conf", "../../x.pcapng.zst"):
            print(json.dumps({"kind": "dropped", "name": name, "bytes": 1,
                              "stored": "\x1b[2J" if name == misdated else stored}), file=notes)
    for name in (gone, misdated, "attachments/tapwitness.conf"):
        (bundle.path / name).unlink()
    tw("stop", "vm", status=3)
    assert bundle.manifest["dropped_segments"] == {gone: {"bytes": size, "stored": stored}}
    assert {misdated, "attachments/tapwitness.conf"} <= {
        gap["source"] for gap in bundle.manifest["gaps"] if gap["cause"] == "file_changed"}


@pytest.mark.parametrize("reason", ["off", "held", "expires early"])
@pytest.mark.once
def test_live_segments_stay_unless_it_is_safe_to_drop_them(tw, tap, minio, reason):
    minio.configure(tw, f"[retention]\ndrop_segments = {reason != 'off'}")
    tw.start("--segment-size", "1MiB")
    if reason == "held":
        tw("hold", "vm", "--reason", "case")
    if reason == "expires early":
        minio.expire(2)
    tap.send(range(1000), size=1400, noise=True)
    wait_until(lambda: tw("upload") and any(key.endswith(".zst") for key in minio.keys()))
    assert "dropped_segments" not in tw.stop().manifest


def test_object_lock_is_read_back(tw, locked, garage):
    bundle = forge.bundle(tw, age=forge.DAY, size=6 * MIB)
    garage.configure(tw, object_lock="compliance")
    assert "does not show the Object Lock" in tw("upload", status=1).stderr
    assert not receipt(tw, bundle)
    locked.configure(tw, "[retention]\nraw = 3d", object_lock="compliance", **PARTS)
    tw("upload")
    for key in locked.run_keys():
        head = locked.call("head_object", Key=key)
        assert head["ObjectLockMode"] == "COMPLIANCE"
        assert abs(head["ObjectLockRetainUntilDate"].timestamp() - time.time() - 2 * 86400) < 600
    locked.configure(tw, "[retention]\nraw = 1s\nfailed = 1s")
    assert "has it locked" in tw("cleanup", "--remote", "--dry-run").stdout


def test_tls_with_a_custom_ca_and_no_plain_http_to_others(tw, minio, folder, cleanup):
    certificate = folder / "ca.pem", folder / "ca.key"
    sh("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test", "-addext",
       "subjectAltName=IP:127.0.0.1", "-out", certificate[0], "-keyout", certificate[1])
    tls = cleanup.enter_context(contextlib.closing(faults.Proxy(minio.server.port, certificate)))
    bundle = forge.bundle(tw)
    minio.configure(tw, endpoint=tls.url)
    assert "not trusted" in tw("upload", status=1).stderr
    minio.configure(tw, endpoint=tls.url, ca_file="ca.pem")
    tw("upload")
    assert minio.has(bundle)
    minio.configure(tw, endpoint="http://store.example")
    assert "allow_http = store.example" in tw("presign", "get", "k", status=2).stderr
    minio.configure(tw, endpoint="http://store.example", allow_http="store.example")
    tw("presign", "get", "k")


def test_every_source_of_credentials(tw, minio, folder):
    def works(*, status=0, **env):
        tw.env = {**plain, **{key: str(value) for key, value in env.items()}}
        return tw("list", "--remote", status=status).stderr

    plain = {key: value for key, value in tw.env.items() if not key.startswith("AWS_")}
    assert "no credentials" in works(status=2)
    assert "lacks AWS_SECRET" in works(status=2, AWS_ACCESS_KEY_ID=stores.KEY_ID)
    works(AWS_ACCESS_KEY_ID=f" {stores.KEY_ID}\n", AWS_SECRET_ACCESS_KEY=f"{stores.SECRET}\r\n")
    (folder / "aws").write_text(
        "\ufeff[default]\r\naws_access_key_id=no\r\naws_secret_access_key=no\r\n[lab]\r\n"
        f"aws_access_key_id = {stores.KEY_ID} \r\naws_secret_access_key = {stores.SECRET}\r\n")
    works(AWS_SHARED_CREDENTIALS_FILE=folder / "aws", AWS_PROFILE="lab")
    works(AWS_SHARED_CREDENTIALS_FILE=folder / "aws", status=1)
    (folder / "AWS_ACCESS_KEY_ID").write_text(stores.KEY_ID + "\n")
    (folder / "aws_secret_access_key").write_text(stores.SECRET + "\n")
    works(CREDENTIALS_DIRECTORY=folder)
    minio.configure(tw, credentials_file="aws", profile="lab")
    works()
    (folder / "aws").write_text(f"[lab]\n{stores.SECRET}\n")
    assert stores.SECRET not in works(status=2)


def test_errors_name_their_cause_and_no_secret(tw, bucket):
    def error(env={}, **settings):
        bucket.configure(tw, **settings)
        tw.env.update(env)
        text = tw("upload", status=1).stderr
        assert tw.env["AWS_SECRET_ACCESS_KEY"] not in text
        assert tw.env["AWS_ACCESS_KEY_ID"] not in text
        return text

    forge.bundle(tw)
    assert "secret access key" in error({"AWS_SECRET_ACCESS_KEY": "0" * 64})
    assert "access key id" in error({"AWS_ACCESS_KEY_ID": "GK" + "0" * 24})
    assert "region" in error(region="eu-west-9")
    assert "bucket does not exist" in error(bucket="no-such-bucket")
    assert subprocess.run(["grep", "-rq", stores.SECRET, tw.state]).returncode == 1


@pytest.mark.parametrize("code", ["RequestTimeTooSkewed", "AccessDenied"])
def test_a_wrong_clock_is_named(tw, proxy, code):
    forge.bundle(tw)
    proxy.fault = lambda x: x.answer(403, f"<Error><Code>{code}</Code></Error>".encode(),
                                     {"Date": email.utils.formatdate(0, usegmt=True)})
    assert "clock" in tw("upload", status=1).stderr
