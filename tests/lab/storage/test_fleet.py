"""Two hosts and one bucket: searching it, auditing it, and dating what is in it."""
import contextlib
import datetime
import fcntl
import json
import shutil
import subprocess
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

import authority
import doc_pages
import forge
import ledgers
import network
import short_runs
import stores
from indexes import found
from ledgers import problems
from network import sh, wait_until
from packets import ip, tcp, to_guest
from short_runs import run


@pytest.fixture(autouse=True)
def tap(cleanup):
    return cleanup.enter_context(contextlib.closing(network.Tap()))


@pytest.fixture
def tsa(folder, cleanup):
    return cleanup.enter_context(contextlib.closing(authority.Authority(folder / "tsa")))


@pytest.fixture
def auditor(minio, other, tw, folder):
    """A machine with no runs, which has the host's first key."""
    forge.host_key(tw)
    (folder / "keys").mkdir()
    shutil.copy(tw.state / "keys/host.pub", folder / "keys/first.pub")
    other.trust = f"[evidence]\ntrusted_keys = {folder}/keys\n"
    minio.configure(other, other.trust)
    return other


def delete(bucket, prefix):
    assert bucket.keys(prefix)
    for key in bucket.keys(prefix):
        bucket.call("delete_object", Key=key)


def download(bucket, folder, prefix, strip=""):
    for key in bucket.keys(prefix):
        path = folder / key.replace(strip, "")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bucket.get(key))


def stored_counts(tw, *args):
    runs = tw.json("audit", "--remote", *args)["store"]["runs"]
    return {key: count for key, count in runs.items() if count}


def test_a_search_covers_every_host_that_it_trusts(tw, other, bucket):
    bucket.configure(other)
    ours, theirs = run(tw, "--label", "case=7"), run(other, "--label", "case=7", name="far")
    tw("upload"), other("upload")
    day = ours.manifest["started"][:10]
    assert f"index/date={day}/vm_{ours.path.name}.jsonl.zst" in bucket.keys("index/")
    both = ("--key", tw.state / "keys", "--key", other.state / "keys/host.pub")
    for _ in ("fresh", "cached"):
        result = tw.json("search", "--remote", "case=7")
        assert [match["run"] for match in result["matches"]] == [ours.id]
        [missed] = result["not_searched_runs"]
        assert missed["run"] == theirs.id and "--key" in missed["reason"]
        tw("search", "--remote", "case=8", status=4)
        assert found(tw, "--remote", "case=7", *both) == [theirs.id, ours.id]
        assert tw.json("search", "--remote", "case=8", *both)["searched"] == 2
    assert stored_counts(tw, *both) == {"present": 2}
    assert "--key" in tw("audit", "--remote", status=4).stdout
    assert len(tw.json("list", "--remote", "f*", "--since", "1d")["bundles"]) == 1
    assert tw.json("list", "--remote", "--since", "2099-01-01")["bundles"] == []


def test_only_new_indexes_are_fetched_also_after_a_rotation(tw, auditor, minio, proxy):
    def fetched():
        proxy.seen.clear()
        runs = found(auditor, "--remote", "a=b")
        return runs, sum(".jsonl.zst" in path for _, path in proxy.seen)

    minio.configure(auditor, auditor.trust, endpoint=proxy.url)
    first = run(tw, "--label", "a=b")
    tw("upload")
    assert fetched() == ([first.id], 1)
    tw("key", "rotate")
    second = run(tw, "--label", "a=b")
    tw("upload")
    assert fetched() == ([first.id, second.id], 1)
    assert fetched() == ([first.id, second.id], 0)
    assert auditor.json("fetch", second.path.name, "--output", auditor.folder / "out")["intact"]
    assert stored_counts(auditor) == {"present": 2}
    assert stored_counts(auditor, "--key", tw.state / "keys/host.pub") == {"present": 2}
    waiting = run(tw, "--label", "c=d")
    assert waiting.id in tw("search", "--remote", "c=d", status=4).stdout


def test_a_run_without_a_sound_index_in_the_store_is_counted(tw, auditor, minio):
    forged, lost, kept = [run(tw, "--label", "a=b") for _ in range(3)]
    tw("upload")
    assert len(found(auditor, "--remote", "a=b")) == 3
    keys = minio.keys("index/")
    minio.put(keys[0], minio.get(keys[0])[1:])
    delete(minio, keys[1])
    result = auditor.json("search", "--remote", "c=d", status=4)
    assert {row["run"] for row in result["not_searched_runs"]} == {forged.id, lost.id}
    assert "left as it is" in tw("upload", "--again", status=3).stderr
    assert found(auditor, "--remote", "a=b") == [lost.id, kept.id]
    delete(minio, keys[0])
    tw("upload", "--again")
    assert len(found(auditor, "--remote", "a=b")) == 3


def test_an_old_bundle_that_only_the_store_has_can_be_indexed_anywhere(tw, auditor, minio):
    bundle = forge.bundle(tw, labels={"a": "b"})
    tw("upload")
    delete(minio, "index/")
    auditor("search", "--remote", "a=b", status=4)
    assert stored_counts(auditor) == {"before_ledger": 1}
    auditor("fetch", "vm", "--output", auditor.folder / "out")
    auditor("index", auditor.folder / "out")
    auditor("upload")
    assert found(auditor, "--remote", "a=b") == [bundle.id]


def test_a_key_that_may_write_only_evidence_still_stores_that(tw, minio, proxy):
    bundle = run(tw)
    proxy.fault = lambda x: "/ledger/" in x.path and x.refuse(403, "AccessDenied")
    assert "cannot store the ledger" in tw("upload", status=1).stderr and minio.has(bundle)


@pytest.mark.once
def test_indexes_expire_in_the_store_with_the_exports(tw, minio):
    gone, held = forge.bundle(tw, age=5), forge.bundle(tw, name="held", age=5)
    tw("upload")
    tw("hold", held.path.name, "--reason", "x")
    minio.configure(tw, "[retention]\nraw = 1s")
    wait_until(lambda: tw("cleanup", "--remote", status=None) and not minio.keys("evidence/vm/"))
    assert tw.json("search", "--remote", "a=b")["searched"] == 2
    minio.configure(tw, "[retention]\nraw = 1s\nexport = 1s")
    wait_until(lambda: tw("cleanup", "--remote", status=None) and len(minio.keys("index/")) == 1)
    assert held.path.name in minio.keys("index/")[0] and not gone.path.exists()


def test_the_bucket_gets_a_rule_for_indexes_and_none_for_the_ledger(tw, minio):
    run(tw)
    tw("upload")
    minio.expire(30, "evidence/")
    assert "no rule expires it" in tw("lifecycle", "check", status=3).stdout
    classes = {row["class"]: row for row in tw.json("lifecycle", "apply")["classes"]}
    assert [classes[name]["expires_after_days"] for name in ("index", "ledger")] == [180, None]
    minio.expire(179, "ledger/")
    assert "expires it after 179d" in tw("lifecycle", "check", status=3).stdout


def test_a_bare_id_finds_a_run_that_only_the_store_has(tw, auditor):
    bundle, _ = run(tw), run(tw)
    bare = bundle.path.name
    tw("export", bare)
    assert len(tw.json("upload", bare)["uploads"]) == 2
    assert auditor.json("hold", bare, "--reason", "x")["name"] == "vm"
    auditor("hold", "--release", bare)
    assert bundle.id in auditor("presign", "--report", bare).stdout
    auditor("fetch", bare, "--export", "--output", auditor.folder / "out")
    auditor("hold", "20200101T000000Z-00000000", "--reason", "x", status=1)


def test_the_ledger_goes_in_pieces_that_are_never_overwritten(tw, auditor, minio, proxy):
    for _ in range(3):
        run(tw)
        tw("upload"), tw("upload")
    puts = [path for method, path in proxy.seen if method == "PUT" and "/ledger/" in path]
    assert len(puts) == len(set(puts)) == 3
    assert b"".join(map(minio.get, minio.keys("ledger/"))) == ledgers.ledger(tw).read_bytes()
    (tw.state / "receipts/.ledger.jsonl").unlink()
    tw("upload")
    assert len(minio.keys("ledger/")) == 4 and stored_counts(auditor) == {"present": 3}


def test_an_auditor_names_what_was_removed_or_replaced_in_the_store(tw, auditor, minio):
    removed, thinned, replaced, _ = [run(tw) for _ in range(4)]
    tw("upload")
    delete(minio, f"evidence/{removed.id}/")
    delete(minio, f"evidence/{thinned.id}/events.jsonl")
    forge.replace(tw, replaced, "events.jsonl", b"{}\n")
    for name, data in replaced.contents().items():
        minio.put(f"evidence/{replaced.id}/{name}", data)
    tw("fetch", replaced.id, "--output", tw.folder / "it-verifies")
    assert problems(auditor, "--remote") == {("removed", removed.id), ("removed", thinned.id),
                                             ("replaced", replaced.id)}


def test_a_run_that_was_hidden_before_its_upload_or_its_seal_shows(tw, auditor):
    hidden = run(tw)
    shutil.rmtree(hidden.path)
    tw.start().kill()
    [dead] = tw.bundles()
    shutil.rmtree(dead.path)
    tw("upload")
    assert problems(auditor, "--remote") == {("removed", hidden.id)}
    run(tw)
    tw("upload")
    assert problems(auditor, "--remote") == {("removed", hidden.id), ("never_sealed", dead.id)}


def test_a_line_that_was_signed_late_accuses_no_live_run(tw, auditor, minio):
    minio.configure(tw)
    run(tw, name="first")
    with open(tw.state / "ledger/head") as head:
        fcntl.flock(head, fcntl.LOCK_EX)
        late = run(tw)
    tw.start()
    tw("upload")
    assert ledgers.events(tw).index(("armed", late.id)) > 2
    assert auditor.json("audit", "--remote")["store"]["runs"]["open"] == 1


def test_ordinary_life_raises_no_alarm(tw, auditor, minio):
    first, _ = run(tw), run(tw)
    tw("upload", first.id)
    assert not minio.keys("ledger/"), "it would call the second one sealed"
    assert auditor.json("audit", "--remote", status=4)["unchecked"][0]["run"] == first.id
    tw.start(name="live")
    minio.configure(tw, "[retention]\nlocal = 0s")
    tw("upload"), tw("cleanup"), tw("upload")
    assert not first.path.exists()
    assert stored_counts(auditor) == stored_counts(tw) == {"present": 2, "open": 1}
    minio.configure(tw, "[retention]\nraw = 1s")
    wait_until(lambda: tw("cleanup", "--remote", status=None) and not minio.keys("evidence/vm/"))
    assert stored_counts(tw) == {"expired": 2, "open": 1}
    tw("upload")
    assert stored_counts(auditor) == {"expired": 2, "open": 1}


def test_a_ledger_that_was_cut_in_the_store_shows_by_a_later_head(tw, auditor, minio):
    bundles = [(run(tw), tw("upload"))[0] for _ in range(3)]
    pieces = minio.keys("ledger/")
    delete(minio, pieces[2])
    assert auditor.json("audit", "--remote", status=4)["unchecked"][0]["run"] == bundles[2].id
    assert ("cut", None) in problems(tw, "--remote")
    tw("upload", "--again")
    assert stored_counts(auditor) == {"present": 3}
    delete(minio, "ledger/")
    assert ("cut", None) in problems(tw, "--remote")
    run(tw), tw("upload")
    assert problems(auditor, "--remote") == {("cut", None)}


def test_an_auditor_remembers_how_far_each_ledger_went(tw, auditor, minio):
    assert "no ledger and no bundle" in auditor("audit", "--remote", status=4).stdout
    run(tw), tw("upload")
    awkward = run(tw)
    tw("upload")
    assert stored_counts(auditor) == {"present": 2}
    delete(minio, minio.keys("ledger/")[-1])
    delete(minio, f"evidence/{awkward.id}/")
    assert "an earlier audit here names line 5" in auditor("audit", "--remote", status=3).stdout
    delete(minio, "")
    assert "a whole ledger is missing" in auditor("audit", "--remote", status=3).stdout


def test_a_stamp_that_is_listed_before_its_piece_is_no_cut(tw, auditor, minio, proxy, tsa):
    """As when an upload falls between two pages of the listing."""
    minio.configure(tw, tsa.section)
    for _ in range(2):
        run(tw), tw("upload")
    entries = "".join(f"<Contents><Key>{key}</Key></Contents>"
                      for n, key in enumerate(minio.keys("ledger/")) if n != 1)
    struck = proxy.once(lambda x: "prefix=ledger" in x.path, lambda x: x.answer(
        200, f"<ListBucketResult>{entries}</ListBucketResult>".encode()))
    minio.configure(auditor, auditor.trust + tsa.checking, endpoint=proxy.url)
    assert stored_counts(auditor) == {"present": 2} and struck


def test_a_new_store_is_not_asked_for_what_went_before_it(tw, auditor, minio):
    first = run(tw)
    tw.config.write_text("[retention]\nraw = 1s\n")
    wait_until(lambda: tw("cleanup") and not first.path.exists())
    stores.Bucket(minio.server).configure(tw, "[retention]\nlocal = 0s")
    run(tw), tw("upload"), tw("cleanup")
    assert stored_counts(tw) == {"present": 1, "expired": 1}
    minio.configure(tw, "[retention]\nlocal = 0s")
    last = run(tw)
    tw("upload"), tw("cleanup"), tw("upload")
    assert stored_counts(auditor) == {"present": 1, "expired": 2}
    delete(minio, f"evidence/{last.id}/")
    assert problems(auditor, "--remote") == {("removed", last.id)}


def test_a_bundle_that_has_long_had_no_line_is_a_problem(tw, auditor, minio, proxy):
    bundle = run(tw)
    tw("upload")
    delete(minio, "ledger/")
    minio.configure(auditor, auditor.trust, endpoint=proxy.url)

    def backdate(x):
        if "prefix=evidence" not in x.path:
            return False
        entries = "".join(f"<Contents><Key>{key}</Key><Size>1</Size><LastModified>"
                          f"{forge.stamp(time.time() - 2 * forge.DAY)}</LastModified></Contents>"
                          for key in minio.keys("evidence/"))
        return x.answer(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())

    proxy.fault = backdate
    assert problems(auditor, "--remote") == {("unlisted", bundle.id), ("cut", None)}


@pytest.mark.parametrize("how", ["rolled back", "wiped"])
def test_a_host_that_rewrites_its_past_leaves_a_fork(tw, auditor, minio, folder, how):
    run(tw), tw("upload")
    shutil.copytree(tw.state, folder / "backup")
    awkward = run(tw)
    tw("upload")
    shutil.rmtree(tw.state)
    shutil.copytree(folder / "backup", tw.state)
    tw("audit")
    assert problems(tw, "--remote") == {("cut", None)}
    delete(minio, f"evidence/{awkward.id}/")
    if how == "wiped":
        shutil.rmtree(tw.state / "ledger")
    run(tw)
    tw("upload", status=3 if how == "wiped" else 0)
    assert problems(auditor, "--remote") == {("forked", None), ("removed", awkward.id)}


def test_a_store_that_is_away_gives_no_answer(tw, proxy):
    run(tw), tw("upload")
    proxy.configure(timeout="1s")
    proxy.fault = lambda x: x.refuse(503, "SlowDown")
    assert tw("audit", "--remote", status=4).stdout == ""
    assert tw("search", "--remote", "a=b", status=4).stdout == ""


def stamped(tw, *args):
    time_text = tw.json("verify", *args)["existed_before"]
    return time_text and datetime.datetime.fromisoformat(time_text).timestamp()


def test_a_stamp_dates_a_bundle_here_and_wherever_it_is_fetched(tw, auditor, minio, tsa):
    minio.configure(tw, tsa.section)
    first, _ = run(tw), run(tw)
    assert stamped(tw, first.id) is None
    before = time.time()
    tw("upload"), tw("upload")
    assert int(before) <= stamped(tw, first.id) <= time.time() and len(tsa.queries) == 1
    assert "existed before 20" in tw("verify", first.id).stdout
    later = run(tw)
    assert stamped(tw, later.id) is None
    minio.configure(auditor, auditor.trust + tsa.checking)
    copy = auditor.folder / "copy"
    assert "existed before" in auditor("fetch", first.id, "--output", copy).stdout
    assert stamped(auditor, copy) == stamped(tw, first.id)
    assert auditor.json("audit", "--remote")["store"]["ledgers"][0]["stamped"]

    stretch = auditor.folder / "copy.ledger/ledger.jsonl"
    stretch.write_text(stretch.read_text().replace(forge.digest(first.path / "SHA256SUMS"),
                                                   forge.digest(later.path / "SHA256SUMS")))
    shutil.rmtree(copy)
    shutil.copytree(later.path, copy)
    assert stamped(auditor, copy) is None, "another bundle cannot borrow it"


def test_an_authority_that_is_away_delays_only_the_stamp(tw, minio, tsa):
    minio.configure(tw, f"{tsa.section}timeout = 1s\n")
    refusal = bytes.fromhex("30053003020102")
    for answer in (lambda _: (503, b""), lambda _: (200, refusal), lambda _: (200, b"<html>"),
                   lambda _: time.sleep(2) or (503, b"")):
        tsa.answer = answer
        bundle = run(tw)
        assert "the next upload tries again" in tw("upload").stderr
        assert minio.has(bundle) and stamped(tw, bundle.id) is None
    assert len(minio.keys("index/")) == 4
    assert "no time stamp yet" in tw("doctor", status=None).stdout
    tsa.answer = tsa.stamp
    minio.configure(tw, tsa.section)
    tw("upload")
    assert all(stamped(tw, bundle.id) for bundle in tw.bundles())


def test_no_stamp_is_kept_or_believed_that_does_not_hold(tw, tsa, folder, cleanup):
    tw.config.write_text(tsa.section)
    first = run(tw)
    tw("upload")
    stranger = cleanup.enter_context(contextlib.closing(authority.Authority(folder / "stranger")))
    bundle = run(tw)
    replayed = tsa.stamp(tsa.queries[0])
    for answer, cause in [(stranger.stamp, "no authority in ca_file"),
                          (lambda _: replayed, "something else"),
                          (lambda query: tsa.stamp(tsa.queries[1]), "another request"),
                          (lambda _: (404, b""), "status 404")]:
        tsa.answer = answer
        assert cause in tw("upload", status=1).stderr
    assert stamped(tw, bundle.id) is None and stamped(tw, first.id)
    tw.config.write_text(stranger.section)
    assert "NOT CONFIRMED" in tw("verify", first.id).stdout and not stamped(tw, first.id)
    assert problems(tw) == {("damaged", None)}
    tw.config.write_text(tsa.section)
    [stamp] = (tw.state / "ledger/stamps").glob("*.tsr")
    stamp.unlink(), stamp.mkdir()
    [unchecked] = tw.json("audit", status=4)["unchecked"]
    assert f"cannot read {stamp}" in unchecked["text"]
    shutil.rmtree(first.path), shutil.rmtree(bundle.path)
    ledgers.ledger(tw).write_bytes(ledgers.lines(tw)[0])
    (tw.state / "ledger/head").unlink()
    assert "a time stamp names line 2" in tw("audit", status=3).stdout


@pytest.mark.once
@pytest.mark.parametrize("source", ["host", "store"])
def test_the_manuals_commands_check_a_ledger(tw, minio, tsa, folder, checkout, source):
    def check():
        return subprocess.run(["sh", "-c", script], cwd=copy, capture_output=True, text=True)

    script = "".join(doc_pages.blocks(checkout / "docs/ledger.md", "Checking without tapwitness",
                                      "sh"))
    copy = folder / "copy"
    copy.mkdir()
    minio.configure(tw, tsa.section)
    first = run(tw)
    shutil.copy(tw.state / "keys/host.pub", copy)
    shutil.copy(tsa.root, copy / "tsa-root.pem")
    for _ in range(2):
        tw("upload"), tw("key", "rotate"), run(tw)
    tw.start(name="live")
    tw("upload"), tw("upload", "--again")
    if source == "host":
        for top in ("ledger", "evidence"):
            shutil.copytree(tw.state / top, copy / top)
    else:
        download(minio, copy, "evidence/")
        download(minio, copy, "ledger/", strip=minio.keys("ledger/")[0].split("/")[1] + "/")
    result = check()
    assert result.returncode == 0, result.stdout + result.stderr
    assert (result.stdout.count("SHA256SUMS: OK"), result.stdout.count("Time stamp: ")) == (3, 3)
    assert result.stdout.split()[-1] == tw.bundles("live")[0].id
    assert result.stdout.count("Signature Verified") == len(ledgers.lines(tw)) + 2

    last = ledgers.lines(tw)[-1]
    for path, damage in [
            (copy / f"evidence/{first.id}/SHA256SUMS", lambda old: old + b"\n"),
            (sorted(copy.glob("ledger/stamps/*"))[0], lambda old: old[:-9] + bytes(9)),
            (sorted(copy.glob("ledger/*.jsonl"))[0], lambda old: old.split(b"\n", 1)[1]),
            (sorted(copy.glob("ledger/*.jsonl"))[-1], lambda old: old + ledgers.following(
                last, ed25519.Ed25519PrivateKey.generate(), event="retention"))]:
        whole = path.read_bytes()
        path.write_bytes(damage(whole))
        assert check().returncode, path
        path.write_bytes(whole)


@pytest.mark.once
def test_duckdb_answers_the_manuals_queries_from_a_fetched_copy(tw, tap, minio, folder, checkout,
                                                                plain_build):
    def fetching(name, body):
        asked = f"GET /p HTTP/1.1\r\nHost: {name}\r\n\r\n".encode()
        answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        web = "203.0.113.80"
        return short_runs.play(tw, tap, [
            ip(web, tcp(80, sequence=0)), to_guest(web, tcp(40000, 80, 18, 0, acknowledged=1)),
            ip(web, tcp(80, flags=16, payload=asked, acknowledged=1)),
            to_guest(web, tcp(40000, 80, 16, payload=answer, acknowledged=1 + len(asked)))])

    bundles = [fetching("stage.example", b"same"), fetching("cdn.stage.example", b"same"),
               fetching("backstage.example", b"other")]
    forge.bundle(tw, age=400 * forge.DAY)
    tw("label", "--addendum", bundles[0].id, "a=é")
    tw("upload")
    download(minio, folder, "index/")
    view, *queries = doc_pages.blocks(checkout / "docs/search.md",
                                      "A fleet that outgrows one machine", "sql")
    by_name, by_hash, guessed = [
        json.loads(sh(stores.find("duckdb", plain_build), "-json", "-c", view + query, cwd=folder))
        for query in (*queries, "SELECT count(DISTINCT run) AS runs FROM 'index/*/*.jsonl.zst'")]
    assert [row["run"] for row in by_name] == found(tw, "--remote", ".stage.example") == [
        bundle.id for bundle in bundles[:2]]
    assert by_hash == [{"sha256": sh("sha256sum", input="same")[:64], "runs": 2,
                        "url": "http://cdn.stage.example/p"}]
    assert guessed == [{"runs": 4}]
