"""Indexes, and searching and listing this host's runs."""
import hashlib
import json
import os
import shutil
import subprocess

import pytest

import doc_pages
import forge
import messages
from battery import WEB
from indexes import found, index_path, index_rows
from network import sh, wait_until
from packets import BROADCAST, extension, icmp, icmp6, ip, tcp, to_guest, udp
from short_runs import play, run
from story import request, response

PAYLOAD = b"#!/bin/sh\necho stage two\n"
OTHER = "198.51.100.77"


@pytest.fixture
def two(tw, tap, new_story):
    """A run that fetched a script, and one that only said hello to a name that looks alike."""
    bad, good = new_story(), new_story()
    bad.fetch("cdn.stage.example", "/a/payload.sh?id=7", PAYLOAD)
    bad.talk(OTHER, 25, b"EHLO x\r\n", b"250 ok\r\n")
    good.look_up("backstage.example", "203.0.113.200")
    good.talk("203.0.113.200", 443, messages.openssl_hello("backstage.example"))
    return [play(tw, tap, [frame for _, frame in story.frames], "--label", label, name=name)
            for story, name, label in [(bad, "box-1", "case=7"), (good, "ci-1", "case=77 é")]]


def test_each_kind_of_term_finds_its_run_and_no_other(tw, two, report):
    bad, good = two
    [hello] = report(good.id)["tls"]
    tw("index")
    flow = next(row["value"] for row in index_rows(tw, bad)
                if row["kind"] == "community_id" and row["port"] == 25)
    for terms, expected in [
        (["cdn.stage.example", "CDN.Stage.Example.", "cdn[.]stage[.]example", ".stage.example",
          "*.stage.example", ".cdn.stage.example", OTHER, "198.51.100.64/28", f"{WEB}/32",
          hashlib.sha256(PAYLOAD).hexdigest().upper(), forge.digest(bad.path / "SHA256SUMS"),
          "http://cdn.stage.example/a/", "hxxp://CDN.stage.example:80/a/payload.sh?id=7", "tcp/25",
          "finding:download", "case=7", flow], bad),
        (["backstage.example", hello["ja4"], "203.0.113.200", "case=77 é", "tcp/443"], good),
    ]:
        matches = tw.json("search", *terms)["matches"]
        assert {(match["term"], match["run"]) for match in matches} == {
            (term, expected.id) for term in terms}
    assert found(tw, "stage.example", "*.cdn.stage.example", "198.51.100.80/28", "::/0", "udp/25",
                 "http://cdn.stage.example/b", "case=", "Case=7", "0" * 64, "tage.example") == []
    assert found(tw, "0.0.0.0/0") == found(tw, ".example") == [bad.id, good.id]
    assert found(tw, "--all", ".example", "case=7") == [bad.id]

    result = tw.json("search", OTHER)
    [match] = result.pop("matches")
    assert result == {"searched": 2, "incomplete": 0, "not_searched": 0, "not_searched_runs": []}
    assert bad.manifest["started"] < match.pop("time") < bad.manifest["ended"]
    assert match == {"run": bad.id, "host": bad.manifest["host"], "term": OTHER, "value": OTHER,
                     "verdict": report(bad.id)["verdict"], "kind": "address", "seen": ["flow"]}
    assert tw("search", "none.example").stdout == "No match. Searched 2 runs; could not search 0.\n"


def test_search_and_list_choose_runs_alike(tw, two, report):
    bad, good = two
    old = forge.bundle(tw, name="ci-2", age=9 * forge.DAY, labels={"case": "7"},
                       completeness="failed")
    verdicts = {bundle.id: report(bundle.id)["verdict"] for bundle in (bad, good, old)}
    assert len(set(verdicts.values())) == 3

    def listed(*args):
        return [f"{row['name']}/{row['run']}" for row in tw.json("list", *args)["bundles"]]

    assert [row["verdict"] for row in tw.json("list")["bundles"]] == list(verdicts.values())
    assert verdicts[good.id] in tw("list", "ci-1").stdout
    for flags, expected in [
        (["--since", "7d"], [bad, good]), (["--until", "7d"], [old]),
        (["--until", old.manifest["ended"][:10]], [old]),
        (["--since", good.manifest["started"]], [good]),
        (["--verdict", verdicts[bad.id].replace(" ", "-"), "--verdict", verdicts[old.id]],
         [bad, old]),
    ]:
        result = tw.json("search", "case=7", "case=77 é", *flags)
        ids = [bundle.id for bundle in expected]
        assert sorted(match["run"] for match in result["matches"]) == ids == listed(*flags)
        assert result["searched"] == len(ids)
    assert found(tw, "case=7", "--guest", "ci-*") == [old.id] == listed("ci-*", "--label", "case=7")
    assert listed("ci-?") == [good.id, old.id] and listed("ci") == []


@pytest.mark.parametrize("words", [
    ["10.0.0.300"], ["10.0.0.1/8"], ["192.0.2.1:80"], ["a b"], [""], ["bücher.example"], ["."],
    ["d41d8cd98f00b204e9800998ecf8427e"], ["a.example/path"], ["tcp/70000"], ["*"], ["finding:x"],
    ["a", "--since", "2026"], ["a", "--verdict", "bad"], ["a", "--since", "1d", "--until", "2d"]],
    ids=" ".join)
@pytest.mark.once
def test_what_could_match_nothing_is_refused(tw, words):
    assert tw("search", *words, status=2).stdout == ""


def test_it_says_what_it_could_not_see(tw, tap):
    assert tw.json("search", "a.example")["searched"] == 0
    whole, broken, damaged, swapped = [run(tw, "--label", "seen=yes") for _ in range(4)]
    (broken.path / "events.jsonl").write_text("changed")
    tw("index", status=3)
    assert found(tw, "seen=yes") == [whole.id, damaged.id, swapped.id]
    data = bytearray(index_path(tw, damaged).read_bytes())
    data[40] ^= 1
    index_path(tw, damaged).write_bytes(data)
    shutil.copy(index_path(tw, whole), index_path(tw, swapped))
    tw.start()
    live = tw.bundles()[-1]
    result = tw.json("search", "a.example", status=4)
    reasons = {row["run"]: row["reason"] for row in result["not_searched_runs"]}
    assert (result["searched"], result["not_searched"]) == (1, 4)
    assert "seal is broken" in reasons[broken.id] and "not sealed" in reasons[live.id]
    assert "damaged" in reasons[damaged.id] and "another run's" in reasons[swapped.id]
    text = tw("search", "seen=yes").stdout
    assert "1 match in 1 run. Searched 1 run; could not search 4:" in text and live.id in text
    tw("search", "a.example", "--guest", "other")
    tw("list", "--verdict", "suspicious", status=4)
    tw("index", damaged.id)
    assert found(tw, "seen=yes") == [whole.id, damaged.id]


def test_a_run_whose_capture_is_partly_elsewhere_is_not_called_searched(tw, two):
    bad, _ = two
    name = f"network/{bad.segments()[0].name}".replace(".0000.", ".0001.")
    with open(bad.path / "SHA256SUMS", "a") as sums:
        sums.write(f"{'0' * 64}  {name}\n")
    forge.reseal(tw, bad, {**bad.manifest, "dropped_segments": {name: {"bytes": 1}}})
    [missed] = tw.json("search", "a.example", status=4)["not_searched_runs"]
    assert missed["run"] == bad.id and "only a part" in missed["reason"]
    assert found(tw, OTHER) == [bad.id]


@pytest.mark.once
def test_past_the_limit_of_flows_only_a_search_for_a_flow_is_unsure(tw, tap):
    bundle = play(tw, tap, [ip(WEB, udp(9 + n % 2, 1024 + n // 2)) for n in range(100010)],
                  "--ring-size", "64MiB")
    assert tw.json("search", "a.example")["searched"] == 1
    tw("search", "1:" + "A" * 27 + "=", status=4)
    assert sum(row["kind"] == "community_id" for row in index_rows(tw, bundle)) == 100000


def test_community_ids_are_those_of_tshark(tw, tap, checkout, folder):
    six = "2001:db8::80"
    frames = [ip(WEB, tcp(443)), to_guest(WEB, tcp(40000, 443, 18)), ip(six, udp(53)),
              ip("10.0.0.1", udp(53)), to_guest(six, tcp(22)), ip(WEB, icmp()),
              to_guest(WEB, icmp(0)), ip(WEB, icmp(13, body=bytes(16))), ip(WEB, icmp(42, 1)),
              to_guest(WEB, icmp(43, 2)), ip(six, icmp6()), ip(six, icmp6(139, bytes(28))),
              ip(six, extension(60, udp(7))), ip(WEB, (132, b"\x13\x88\x00\x50" + bytes(8))),
              ip(WEB, (253, bytes(8))), ip("192.168.101.83", udp(5, 9))]
    bundles = [play(tw, tap, frames, name="made")]
    sh("tar", "-x", "-f", checkout / "tests/captures/runs.tar.xz", "-C", folder,
       "--strip-components=1", r"--transform=s,/host\.pub$,/theirs.pub,", "detonation-sample")
    bundles += tw.bundles()
    tw("index")
    for bundle, least in zip(bundles, (13, 200)):
        rows = [line.split("\t") for line in sh(
            "tshark", "--enable-protocol", "communityid", "-T", "fields", "-E", "occurrence=l",
            "-e", "communityid", "-e", "frame.packet_flags_direction", "-e", "eth.dst.ig", "-nr",
            *bundle.segments()).splitlines()]
        theirs = {flow for flow, way, group in rows if flow and (int(way, 0) == 1 or group == "0")}
        ours = [row["value"] for row in index_rows(tw, bundle) if row["kind"] == "community_id"]
        assert set(ours) == theirs and len(ours) == len(theirs) >= least


def test_rows_are_flat_and_as_the_manual_says(tw, two, checkout, folder):
    page = checkout / "docs/search.md"
    tw("index")
    first, *rows = index_rows(tw, two[0])
    assert index_path(tw, two[0]).parent.name == f"date={two[0].manifest['started'][:10]}"
    assert all(f"`{column}`" in page.read_text() for column in first)
    for row in rows:
        assert list(row)[:7] == list(first)[:7] and set(row) <= set(first)
        assert all(isinstance(value, (str, int)) for value in row.values())
        assert f"`{row['kind']}`" in page.read_text() and f"`{row['source']}`" in page.read_text()
    [commands] = doc_pages.blocks(page, "The rows of an index", "sh")
    shutil.copy(tw.state / "keys/host.pub", folder)
    env = {**os.environ, "index": str(index_path(tw, two[0]))}
    assert sh("sh", "-ec", commands, cwd=folder, env=env).splitlines()[1:] == ["cdn.stage.example"]
    index_path(tw, two[0]).write_bytes(b"x" + index_path(tw, two[0]).read_bytes()[1:])
    assert subprocess.run(["sh", "-ec", commands], cwd=folder, env=env,
                          capture_output=True).returncode


def test_guest_text_stays_text_and_a_neighbours_chatter_is_not_the_guests(tw, tap, story):
    story.talk(WEB, 80, request("evil.example\x1b[2J", "/'\x7f\";--\x1b]0;x\x07"), response())
    story.add(to_guest("192.168.101.9", udp(5353, 5353, messages.dns("printer.local")),
                       "224.0.0.251", "01:00:5e:00:00:fb"),
              to_guest("192.168.101.9", udp(137, 137), "192.168.101.255", BROADCAST))
    play(tw, tap, [frame for _, frame in story.frames])
    text = tw("search", WEB, "http://evil.example\\x1b[2j/").stdout
    assert "]0;x" in text and all(line.isprintable() for line in text.split("\n"))
    assert found(tw, "printer.local", "192.168.101.9") == []


def test_a_url_is_found_as_it_is_pasted(tw, tap, story):
    long = "/" + "a" * 1200
    story.talk(WEB, 80, request("a.example:8081", long), response(), request("a.example", "/é"))
    story.talk(WEB, 3128, request("b.example:81", "http://b.example:81/p"), response())
    play(tw, tap, [frame for _, frame in story.frames])
    terms = [f"http://a.example:8081{long}", "http://a.example/é", "http://b.example:81/p#top"]
    assert [match["term"] for match in tw.json("search", *terms)["matches"]] == terms


def test_an_addendum_is_searched_with_its_run(tw, two, folder):
    bad, _ = two
    assert found(tw, "family=emotet") == []
    (folder / "note").write_bytes(b"a note")
    tw("label", "--addendum", bad.id, "family=emotet")
    tw("attach", "--addendum", bad.id, folder / "note")
    result = tw.json("search", "--all", "family=emotet", OTHER, forge.digest(folder / "note"))
    assert [match["run"] for match in result["matches"]] == [bad.id] * 3 and result["searched"] == 2
    assert len(tw.json("list", "--label", "family=emotet", "--label", "case=7")["bundles"]) == 1


def test_the_cache_can_always_be_made_again(tw, two):
    answer = tw("search", ".example", "--json").stdout
    cache = tw.state / "cache/local.sqlite"
    assert cache.read_bytes().startswith(b"SQLite format 3")
    for damage in (lambda old: b"", lambda old: b"junk" * 2000, lambda old: old[:5000],
                   lambda old: old[:4096] + bytes(len(old) - 4096),
                   lambda old: old[:60] + b"\0\0\0\x63" + old[64:]):
        cache.write_bytes(damage(cache.read_bytes()))
        assert tw("search", ".example", "--json").stdout == answer
    cache.write_bytes(cache.read_bytes().replace(b"backstage", b"BACKSTAGE"))
    assert tw("search", ".example", "--json").stdout != answer, "so the cache is what is read"
    assert tw("search", ".example", "--json", "--rebuild").stdout == answer
    for top in ("cache", "index"):
        shutil.rmtree(tw.state / top)
        searches = [tw.spawn("search", ".example", "--json", text=True) for _ in range(3)]
        assert [search.communicate()[0] for search in searches] == [answer] * 3


@pytest.mark.once
def test_the_group_that_may_read_evidence_may_search_it(tw, tap, folder):
    tw.config.write_text("[evidence]\ngroup = daemon\n")
    bundle = run(tw, "--label", "a=b")
    tw("index")
    tw.program = shutil.copy(tw.program, folder)
    result = tw("search", "a=b", prefix=["setpriv", "--reuid=4242", "--regid=daemon",
                                         "--clear-groups"])
    assert bundle.id in result.stdout and "read afresh" in result.stderr
    tw("search", "a=b", status=1, prefix=["setpriv", "--reuid=4242", "--regid=4242",
                                          "--clear-groups"])


def test_an_index_outlives_its_bundle_and_goes_with_the_exports(tw):
    young, old, held = [forge.bundle(tw, name=name, age=days * forge.DAY, labels={"a": "b"})
                        for name, days in [("young", 40), ("old", 100), ("held", 100)]]
    tw("hold", "held", "--reason", "x")
    tw("cleanup")
    assert not young.path.exists() and found(tw, "a=b") == [held.id, old.id, young.id]
    tw.config.write_text("[retention]\nexport = 90d\n")
    assert "would remove index/" in tw("cleanup", "--dry-run").stdout and index_path(tw, old)
    tw("cleanup")
    assert found(tw, "a=b") == [held.id, young.id]
    last = json.loads((tw.state / "deletions.jsonl").read_text().splitlines()[-1])
    assert old.path.name in last["what"] and last["what"].startswith("index/")
    os.utime(tw.state / "cache/local.sqlite.lock", (0, 0))
    tw("cleanup")
    assert not (tw.state / "cache/local.sqlite").exists()


def test_a_bundle_that_went_unindexed_is_missed_until_a_copy_is_indexed(tw, folder):
    bundle = forge.bundle(tw, age=40 * forge.DAY, labels={"a": "b"})
    copy = shutil.copytree(bundle.path, folder / "copy")
    (tw.state / "keys/host.key").rename(folder / "host.key")
    tw("cleanup")
    (folder / "host.key").rename(tw.state / "keys/host.key")
    assert "removed here before it was indexed" in tw("search", "a=b", status=4).stdout
    tw("index", copy)
    result = tw.json("search", "a=b")
    assert (result["matches"][0]["run"], result["not_searched"]) == (bundle.id, 0)


def test_no_hook_or_seal_waits_for_an_index(tw, tap):
    run(tw)
    assert not (tw.state / "index").exists()
    (tw.state / "last-sealed").unlink()
    assert len(tw.json("index")["indexes"]) == 1 and tw.json("index")["indexes"] == []
    assert (tw.state / "last-sealed").exists(), "which starts the uploader"


def test_a_bare_run_id_is_a_run(tw, tap, folder):
    first, second = run(tw), run(tw)
    bare = first.path.name
    assert tw.json("verify", bare)["path"] == str(first.path)
    assert tw.json("report", bare, "--baseline", second.path.name)["source"]["run"] == bare
    assert tw.json("hold", bare, "--reason", "x")["run"] == bare
    assert bare in tw("export", bare).stdout and bare in tw("index", bare).stdout
    assert bare in tw("label", "--addendum", bare, "a=b").stdout
    tw("hold", "--release", bare)
    tw.start()
    live = tw.status()["run"]
    tw("label", live, "c=d")
    tw("attach", live, tw.config)
    assert "--addendum" in tw("label", bare, "e=f", status=2).stderr
    wait_until(lambda: tw.json("list", "--label", "c=d")["bundles"])
    assert tw.stop().manifest["labels"] == {"c": "d"}
    shutil.copytree(first.path, tw.state / "evidence/twin" / bare)
    assert f"twin/{bare}" in tw("verify", bare, status=2).stderr
