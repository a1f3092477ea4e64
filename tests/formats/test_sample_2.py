"""What the version that wrote 2/ meant by it, this one reads. README.md says what is there."""
import contextlib
import hashlib
import json
import os
import pathlib
import re
import shutil

import pytest

import network
import product
import stores
from network import sh
from receiver import Receiver

SAMPLE = pathlib.Path(__file__).parent / "2"
LOST, OLD = "lost/20261231T203916Z-f2dd7f84", "old/20261231T203919Z-85db4da0"
FIRST, SECOND = "vm/20261231T203922Z-61df44ef", "vm/20261231T203923Z-433f2672"
SIM, RUNNER = "sim/20261231T203925Z-3d53bb2a", "runner/20261231T203925Z-c9e85256"
JOB, KILLED_JOB = "box/20261231T203927Z-3396a9d7", "box/20261231T203942Z-19f958ac"
DEAD, LATE = "dead/20261231T203928Z-8b399481", "late/20261231T203939Z-f634014d"
FIRST_HASH = "16374f8cd0832a444524e526a1c7f0d49513792fcf5d36b0e822f56c47134fb6"
LEDGER = "fa99c7114ee4530e"
OLD_KEY = "keys/retired-6746c6eb5434e8a7.pub"
DONE = "98f1252ba5b1394561ff9f035eb67775b085efac3240322cc42aa837cd5c59f3"
QUEUED = "a24783beda5960ee07f5a71f8fa8ac5a33cae4cd8649a1d0d6608f09752ad8d2"


@pytest.fixture
def tw(build, folder, cleanup):
    """A copy, with what git does not keep, on a host that has only loopback."""
    shutil.copytree(SAMPLE, folder, dirs_exist_ok=True)
    for key in folder.glob("state/keys/*.key"):
        key.chmod(0o600)
    (folder / "requests").mkdir()
    (folder / "state/jobs/run/box/results.img").write_bytes(bytes(65536))
    cleanup.enter_context(cleanup.enter_context(contextlib.closing(network.Namespace())).entered())
    tw = cleanup.enter_context(contextlib.closing(product.Tapwitness(build, folder)))
    tw.config = folder / "etc/tapwitness.conf"
    tw.env["TAPWITNESS_CONFIG"] = str(tw.config)
    return tw


def pick(row, *keys):
    return tuple(row[key] for key in keys)


def rows(found, *keys):
    return [pick(row, *keys) for row in found]


def by_run(found):
    return {f"{row['name']}/{row['run']}": row for row in found}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def leave_out(tw, *sections):
    tw.config.write_text(re.sub(rf"\[({'|'.join(sections)})\]\n(.+\n)*", "", tw.config.read_text()))


def test_no_file_of_a_sample_has_changed():
    """Of each file's path and content, so it also holds that a checkout has them all."""
    digests = {"1": "fc1930a45a4ec7fa5af54b4aa4352c0f", "2": "5d76b6d0fd2c649091a5371a39199183"}
    for name, digest in digests.items():
        top = SAMPLE.parent / name
        listing = sorted(f"{path.relative_to(top)} {sha256(path.read_bytes())}\n"
                         for path in top.rglob("*") if path.is_file())
        assert sha256("".join(listing).encode())[:32] == digest, name


def test_every_bundle_is_listed_with_its_receipt_and_its_hold(tw):
    listed = by_run(tw.json("list")["bundles"])
    assert {run for run, row in listed.items() if row["state"] == "dead"} == {DEAD, KILLED_JOB}
    assert {run: pick(row, "capture", "end_reason", "frames_from_guest", "frames_to_guest",
                      "verdict", "stored")
            for run, row in listed.items() if row["state"] == "sealed"} == {
        FIRST: ("inline", "rollover", 36, 29, "suspicious", "2026-12-31T20:39:28.089507Z"),
        SECOND: ("inline", "stop", 43, 26, "no red flags", "2026-12-31T20:39:28.036358Z"),
        SIM: ("inline", "stop", 21, 18, "needs a look", "2026-12-31T20:39:28.058827Z"),
        RUNNER: ("passive", "stop", 8, 1, "needs a look", "2026-12-31T20:39:28.051998Z"),
        JOB: ("inline", "job_ended", 1, 0, "needs a look", "2026-12-31T20:39:27.628799Z"),
        LATE: ("passive", "command_exit", 0, 0, "not analysed", None)}
    assert listed[SECOND]["labels"] == {"site": "lab", "case": "format-2", "part": "2"}
    assert listed[SECOND]["local_expires"] == "2109-02-19T20:39:25.063635Z"
    assert listed[FIRST]["local_reason"] == "it is held"
    assert rows(tw.json("hold")["holds"], "reason", "store", "holder") == [
        ("a sample of format 2", "marker_only", "468d7b4005cd9a71")]
    [export] = tw.json("list", "--exports")["bundles"]
    assert pick(export, "verdict", "stored") == ("needs a look", "2026-12-31T20:39:27.617030Z")
    assert "while its notice waits" in export["local_reason"]


def test_all_verify_for_a_reader_who_has_only_the_first_key(tw):
    def verify(run, **options):
        return tw.json("verify", run, "--require-complete", "--key", tw.state / OLD_KEY, **options)

    for run in (SECOND, SIM, RUNNER, JOB, LATE, tw.state / "exports" / JOB):
        assert verify(run)["signed_by"].startswith("230708743a41182e")
    first = verify(FIRST)
    assert pick(first, "sha256", "existed_before") == (FIRST_HASH, "2026-12-31T20:39:26.000000Z")
    assert first["signed_by"].startswith("6746c6eb5434e8a7")
    assert [(row["labels"], rows(row["attachments"], "file", "bytes"))
            for row in first["addenda"]] == [({"ticket": "T-17"}, []),
                                             ({}, [("attachments/note.txt", 14)])]
    assert verify(RUNNER)["in_store"] == [
        f"network/52-54-00-00-00-83.000{number}.pcapng.zst" for number in (0, 1)]
    shutil.rmtree(tw.state / "addenda" / FIRST / "001")
    assert not verify(FIRST, status=3)["intact"]


def test_inspected_tls_is_decrypted_and_judged_by_the_sealed_lists(tw):
    shutil.rmtree(tw.folder / "etc/site")
    for name in ("inspected.policy", "names", "expected"):
        (tw.folder / "etc" / name).unlink()
    report = tw.json("report", FIRST)
    assert rows(report["reasons"], "code") == [("blocked",)]
    assert rows(report["http"], "scheme", "name", "method", "path", "status") == [
        ("https", "www.read.example", "GET", "/page", 200),
        ("https", "api.read.example", "POST", "/v1/ask", 200),
        ("https", "www.read.example", "POST", "/post", 403)]
    assert set(rows(report["gateway"], "kind", "name", "decision", "reason", "excuse")) == {
        ("dns", "www.read.example", "allowed", "listed", None),
        ("dns", "api.read.example", "allowed", "listed", None),
        ("dns", "ping.telemetry.example", "refused", "not_listed", "expected"),
        ("http", "www.read.example", "allowed", "listed", None),
        ("http", "api.read.example", "allowed", "permitted", None),
        ("http", "www.read.example", "refused", "method", None)}
    tw("export", FIRST, "--files", tw.folder / "bodies")
    assert (tw.folder / "bodies" / sha256(b"hello")).read_bytes() == b"hello"


def test_the_self_check_is_confirmed_by_either_copy_of_its_plan(tw):
    for plan in ([], ["--plan", tw.state / "plans/vm"]):
        confirmed = tw.json("selfcheck", "confirm", SECOND, *plan)
        assert confirmed["result"] == "pass" and rows(confirmed["probes"], "result") == [
            ("ok",)] * 16
    report = tw.json("report", SECOND)
    assert report["verdict"] == "no red flags"
    assert rows(report["gateway"], "excuse") == [("self_check",)] * 10


def test_the_simulation_and_the_job_tell_the_same_story(tw):
    report = tw.json("report", SIM)
    assert report["simulated"] and rows(report["findings"], "kind") == [("download",)]
    assert pick(report["counters"], "compared", "disagreements") == (True, [])
    assert [row["sent_sha256"] for row in report["gateway"] if row["method"] == "POST"] == [
        sha256(b"loot")]
    report = tw.json("report", JOB)
    assert rows(report["reasons"], "code") == [("command",)]
    assert pick(report["job"], "profile", "outcome", "exit_status", "sample_sha256") == (
        "box", "reported", 7, DONE)
    assert rows(report["job"]["results"], "path", "sha256") == [("answer.txt", sha256(b"42\n"))]


def test_the_indexes_are_searched_without_their_bundles(tw):
    for area in ("evidence", "addenda", "run"):
        shutil.rmtree(tw.state / area)
    found = tw.json("search", "case=expired", "ticket=T-17", "drop.example", "finding:download",
                    "https://api.read.example/v1", DONE)
    assert set(rows(found["matches"], "run", "term", "verdict")) == {
        (OLD, "case=expired", "not analysed"), (FIRST, "ticket=T-17", "suspicious"),
        (FIRST, "https://api.read.example/v1", "suspicious"), (JOB, DONE, "needs a look"),
        (SIM, "drop.example", "needs a look"), (SIM, "finding:download", "needs a look")}
    missed = dict(rows(found["not_searched_runs"], "run", "reason"))
    assert "removed here before it was indexed" in missed[LOST]
    assert "only a part" in missed[RUNNER]


def test_dead_runs_are_salvaged_and_the_ledger_goes_on(tw):
    audit = tw.json("audit", status=3)
    assert rows(audit["problems"], "problem", "run") == [("never_sealed", DEAD),
                                                         ("never_sealed", KILLED_JOB)]
    assert rows(audit["local"]["ledgers"], "ledger", "host", "lines", "stamped") == [
        (LEDGER, "witness", 20, "2026-12-31T20:39:39.000000Z")]
    assert audit["local"]["pending"] == 2
    assert pick(audit["local"]["runs"], "present", "expired") == (6, 2)

    tw("cleanup")
    listed = by_run(tw.json("list")["bundles"])
    assert [pick(listed[run], "end_reason", "frames_from_guest") for run in (DEAD, KILLED_JOB)] == [
        ("interrupted", 8), ("interrupted", 1)]
    assert tw.json("verify", DEAD)["in_store"] == [
        f"network/tap8.000{n}.pcapng.zst" for n in (0, 1)]
    assert pick(tw.json("report", KILLED_JOB)["job"], "id", "outcome") == (
        "20261231T203942Z-0eaa3301", "unfinished")
    audit = tw.json("audit")["local"]
    assert rows(audit["ledgers"], "ledger", "lines") == [(LEDGER, 24)] and not audit["pending"]
    lines = map(json.loads, (tw.state / "ledger/ledger.jsonl").read_text().splitlines())
    assert rows([line for line in lines if line.get("run") == LATE], "event", "time") == [
        ("armed", "2026-12-31T20:39:39.990573Z"), ("sealed", "2026-12-31T20:39:40.996741Z")]
    clocks = json.loads((tw.state / "clocks.json").read_text())
    assert clocks["origin"] == 1798749556949 and len(clocks["spans"]) == 2


@pytest.mark.parametrize("witness", ["ledger/head", "receipts/.ledger.jsonl", "ledger/stamps"])
def test_each_kept_head_shows_that_the_ledger_was_cut(tw, witness):
    """The last three runs are taken away too, or their own heads would show it."""
    ledger = tw.state / "ledger/ledger.jsonl"
    ledger.write_text("".join(ledger.read_text().splitlines(keepends=True)[:18]))
    sh("rm", "-r", "run", "ledger/pending",
       *(f"evidence/{run}" for run in (DEAD, LATE, KILLED_JOB)),
       *{"ledger/head", "receipts/.ledger.jsonl", "ledger/stamps"} - {witness}, cwd=tw.state)
    [problem] = tw.json("audit", status=3)["problems"]
    assert problem["problem"] == "cut" and "names line 19" in problem["text"]
    sh("rm", "-r", witness, cwd=tw.state)
    tw("audit")


def test_jobs_are_remembered_and_one_that_is_done_is_not_run_again(tw):
    leave_out(tw, "s3", "notify", "timestamp")
    jobs = tw.json("job", "list", "box")["jobs"]
    assert rows(jobs, "state", "run", "verdict") == [
        ("queued", None, None), ("done", JOB, "needs a look"), ("failed", None, None),
        ("failed", KILLED_JOB, "not analysed"), ("refused", None, None)]
    assert [job["sample_sha256"] for job in jobs[:3]] == [QUEUED, DONE, "0" * 64]
    assert jobs[4]["error"].startswith("junk is not named")
    tw("job", "submit", "box", DONE)
    assert "has its 2 requests" in tw("job", "submit", "box", "1" * 64, status=4).stderr
    (tw.state / f"queue/box/{QUEUED}.request").unlink()
    tw("job", "work", "box")
    assert tw.json("job", "list", "box")["jobs"] == jobs[1:]


def test_the_root_for_inspection_is_kept(tw):
    assert tw("ca").stdout == (SAMPLE / "state/keys/ca.crt").read_text()
    assert (tw.state / "keys/ca.key").read_bytes() == (SAMPLE / "state/keys/ca.key").read_bytes()
    sh("openssl", "genpkey", "-algorithm", "ed25519", "-out", tw.state / "keys/ca.key")
    tw("ca", status=1)


def test_the_configuration_and_its_policies_decide_the_same(tw):
    def explain(policy, *questions):
        text = tw("policy", "explain", tw.config.parent / f"{policy}.policy", *questions).stdout
        return [line.split()[0] for line in text.splitlines()]

    assert explain("inspected", "POST", "https://api.read.example/v1/x",
                   "POST", "https://www.read.example/", "dns", "a.other.example",
                   "dns", "x.example", "tcp", "pinned.example:443",
                   "tcp", "pinned.example:80") == ["allow", "deny"] * 3
    assert explain("proxied", "dns", "x.example", "GET", "http://x.example/") == ["allow", "deny"]
    assert explain("simulated", "POST", "https://x.example/") == ["allow"]
    assert explain("leased", "tcp", "127.0.0.1:8443", "udp", "203.0.113.53:53") == ["allow", "deny"]
    expected = tw.json("policy", "check", tw.config.parent / "inspected.policy")["expected"]
    assert set(expected) >= {".telemetry.example", "192.0.2.0/24", "updates.example",
                             "*.debian.pool.ntp.org"}
    for guest, address in {"vm": "198.18.0.10", "sim": "198.18.0.11", "microvm": "198.18.0.14",
                           "runner": "52:54:00:00:00:83"}.items():
        assert address in tw("firewall", "render", guest).stdout
    assert rows(tw.json("lifecycle", "show")["classes"], "prefix", "days") == [
        ("evidence/", 31000), ("exports/", None), ("samples/", 1), ("fleet/index/", None),
        ("fleet/ledger/", None)]
    tw("job", "submit", "booted", DONE)
    assert os.listdir(tw.folder / "requests") == [f"{DONE}.request"]


@pytest.mark.once
def test_the_store_is_read_by_another_host_and_needs_nothing_sent_again(tw, plain_build, cleanup):
    client = cleanup.enter_context(contextlib.closing(stores.Server("minio", plain_build))).client
    client.create_bucket(Bucket="witness")
    for key, stored in json.loads((SAMPLE / "store.json").read_text()).items():
        client.put_object(Bucket="witness", Key=key, Body=(SAMPLE / stored["file"]).read_bytes(),
                          Metadata=stored["metadata"], ContentType=stored["type"])
    elsewhere = "--state", tw.folder / "elsewhere", "--key", tw.state / OLD_KEY

    audit = tw.json("audit", "--remote", *elsewhere)["store"]
    assert rows(audit["ledgers"], "ledger", "lines") == [(LEDGER, 19)]
    assert pick(audit["runs"], "present", "expired", "open") == (6, 1, 1)
    found = tw.json("search", "--remote", "case=expired", "ticket=T-17", *elsewhere)["matches"]
    assert rows(found, "run") == [(OLD,), (FIRST,)]
    for run in (FIRST, RUNNER):
        tw("fetch", run, "--output", tw.folder / run.split("/")[0], *elsewhere)
    fetched = tw.json("verify", tw.folder / "vm", *elsewhere)
    assert fetched["sha256"] == FIRST_HASH and len(fetched["addenda"]) == 2
    assert fetched["existed_before"] == "2026-12-31T20:39:26.000000Z"
    totals = tw.json("report", tw.folder / "runner", *elsewhere)["totals"]
    assert pick(totals, "frames_from_guest", "frames_blocked", "frames_forged") == (8, 0, 0)
    tw("hold", FIRST, "--reason", "another", *elsewhere[:2])
    held = tw.json("hold", FIRST, "--release", *elsewhere[:2], status=None)
    assert rows(held["other_holds"], "host", "reason") == [("witness", "a sample of format 2")]

    receiver = cleanup.enter_context(contextlib.closing(Receiver(tw.config.parent, 8080)))
    leave_out(tw, "timestamp")
    index = f"fleet/index/date=2026-12-31/{SIM.replace('/', '_')}.jsonl.zst"
    client.head_object(Bucket="witness", Key=index)
    client.delete_object(Bucket="witness", Key=index)
    sent = tw.json("upload", status=None)["uploads"]
    assert "Contents" not in client.list_objects_v2(Bucket="witness", Prefix=index)
    assert (tw.state / "ledger/ledger.jsonl").read_text().count('"event":"retention"') == 1
    assert set(by_run(row for row in sent if row["result"] == "stored")) == {LATE}
    assert sorted(receiver.runs()) == [JOB, LATE]
    notice = json.loads((SAMPLE / "state/outbox" / JOB).read_text())
    assert notice.items() <= by_run(receiver.accepted)[JOB].items()
    assert "X-Amz-Expires=7200" in by_run(receiver.accepted)[JOB]["report_url"]

    # Only audited.jsonl then knows that the store's ledger went further.
    for stored in client.list_objects_v2(Bucket="witness", Prefix="fleet/ledger/")["Contents"]:
        client.delete_object(Bucket="witness", Key=stored["Key"])
    shutil.copy(SAMPLE / "state/audited.jsonl", tw.folder / "elsewhere")
    problems = tw.json("audit", "--remote", *elsewhere, status=3)["problems"]
    assert any("line 18" in problem["text"] for problem in problems)
