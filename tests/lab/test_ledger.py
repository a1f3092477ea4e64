"""The ledger on its own host, and what audit makes of tampering with it and with the bundles."""
import base64
import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

import forge
import ledgers
from ledgers import events, ledger, lines, problems
from network import sh, wait_until
from short_runs import run


@pytest.fixture(autouse=True)
def tap0(tap):
    return tap


def counts(tw, *args):
    return {key: n for key, n in tw.json("audit", *args)["local"]["runs"].items() if n}


def expire(tw, *bundles):
    tw.config.write_text("[retention]\nraw = 1s\n")
    wait_until(lambda: tw("cleanup") and not any(bundle.path.exists() for bundle in bundles))
    tw.config.write_text("")


def test_a_runs_life_is_three_signed_and_chained_lines(tw):
    assert counts(tw) == {} and "no run was ever recorded" in tw("audit").stderr
    tw.start()
    [bundle] = tw.bundles()
    assert events(tw) == [("armed", bundle.id)] and counts(tw) == {"open": 1}
    tw.stop()
    assert counts(tw) == {"present": 1}
    sealed = forge.digest(bundle.path / "SHA256SUMS")
    assert bundle.manifest["ledger_head"]["sha256"] == hashlib.sha256(lines(tw)[0]).hexdigest()
    expire(tw, bundle)
    assert events(tw) == [(event, bundle.id) for event in ("armed", "sealed", "deleted")]
    assert counts(tw) == {"expired": 1}
    key, previous = ledgers.private_key(tw), None
    for number, text in enumerate(lines(tw), 1):
        line = json.loads(text)
        signature = base64.b64decode(line.pop("signature"))
        key.public_key().verify(signature, ledgers.compact(line))
        assert (line["seq"], line["previous"]) == (number, previous)
        assert line.get("sha256") == (sealed if number > 1 else None)
        previous = hashlib.sha256(text).hexdigest()


def test_each_bundle_of_a_rollover_has_its_lines(tw):
    tw.start()
    tw.wait_for_link()
    tw("rollover", "vm")
    assert counts(tw) == {"present": 1, "open": 1}
    tw.stop()
    assert sorted(events(tw)) == [(event, bundle.id) for event in ("armed", "sealed")
                                  for bundle in tw.bundles()]


def test_it_names_the_run_that_was_removed_replaced_or_changed(tw):
    removed, replaced, changed, unsigned, kept = [run(tw) for _ in range(5)]
    shutil.rmtree(removed.path)
    forge.replace(tw, replaced, "events.jsonl", b"{}\n")
    tw("verify", replaced.id)
    (changed.path / "events.jsonl").unlink()
    (unsigned.path / "SHA256SUMS.sig").unlink()
    assert problems(tw) == {("removed", removed.id), ("replaced", replaced.id),
                            ("replaced", changed.id), ("replaced", unsigned.id)}
    text = tw("audit", status=3).stdout
    assert f"{removed.id} was removed outside retention" in text and kept.id not in text


def test_a_problem_that_is_accepted_hides_no_other(tw, folder):
    known = folder / "known.json"
    old, explained, cut = run(tw), run(tw), run(tw)
    shutil.rmtree(explained.path)
    known.write_text(tw("audit", "--json", status=3).stdout)
    assert "accepted   1 problem" in tw("audit", "--accept", known).stdout
    shutil.rmtree(old.path)
    assert problems(tw, "--accept", known) == {("removed", old.id)}
    known.write_text(tw("audit", "--json", "--accept", known, status=3).stdout)
    run(tw)
    assert len(tw.json("audit", "--accept", known)["accepted"]) == 2
    tw("audit", "--accept", cut.path / "manifest.json", status=2)


def test_retention_does_not_launder_a_replacement(tw):
    bundle = run(tw)
    forge.replace(tw, bundle, "events.jsonl", b"{}\n")
    expire(tw, bundle)
    assert problems(tw) == {("replaced", bundle.id)}


def test_a_run_that_died_is_a_problem_until_it_is_salvaged(tw):
    tw.start().kill()
    [first] = tw.bundles()
    assert problems(tw) == {("never_sealed", first.id)}
    wait_until(lambda: "salvaged" in tw("cleanup").stdout)
    assert counts(tw) == {"present": 1}
    tw.start().kill()
    second = tw.bundles()[1]
    shutil.rmtree(second.path)
    tw("cleanup")
    assert problems(tw) == {("never_sealed", second.id)}


def test_a_kill_between_the_signature_and_its_line_is_made_up_for(tw, folder):
    supervisor = tw.start()
    shutil.copytree(tw.state / "run/vm", folder / "run",
                    ignore=shutil.ignore_patterns("*sock*", "control"))
    bundle = tw.stop()
    assert supervisor.ended(30)
    ledger(tw).write_bytes(lines(tw)[0] + lines(tw)[1][:100])
    (tw.state / "ledger/head").write_text("")
    shutil.copytree(folder / "run", tw.state / "run/vm", dirs_exist_ok=True)
    assert counts(tw) == {"open": 1}
    tw("cleanup")
    assert events(tw) == [("armed", bundle.id), ("sealed", bundle.id)]
    assert counts(tw) == {"present": 1}


def test_runs_from_before_the_ledger_are_counted_as_that(tw, checkout):
    shutil.copytree(checkout / "tests/formats/1/state/evidence", tw.state / "evidence")
    assert counts(tw) == {"before_ledger": 1}
    old = forge.bundle(tw, name="old", age=40 * forge.DAY)
    run(tw)
    assert "2 from before the ledger" in tw("audit").stdout
    tw.config.write_text("[retention]\nraw = 35d\n")
    tw("hold", "vm/20261225T155928Z-e9c67013", "--reason", "x")
    tw("cleanup")
    assert not old.path.exists()
    assert counts(tw) == {"before_ledger": 1, "present": 1, "expired": 1}


def test_another_hosts_bundle_in_the_state_folder_is_no_alarm(tw, folder):
    theirs = run(tw)
    tw.state = folder / "second"
    run(tw, name="own")
    shutil.copytree(theirs.path, tw.state / "evidence" / theirs.id)
    assert counts(tw) == {"present": 1, "other_hosts": 1}


DAMAGE = {
    "its end": (lambda old: old[:-2], "cut"),
    "its start": (lambda old: old[1:], "cut"),
    "its middle": (lambda old: old[:2] + old[3:], "cut"),
    "all": (lambda old: [], "cut"),
    "half a line": (lambda old: old[:-1] + [old[-1][:50]], "cut"),
    "order": (lambda old: [old[1], old[0], *old[2:]], "damaged"),
    "a letter": (lambda old: [old[0].replace(b"armed", b"Armed"), *old[1:]], "damaged"),
    "a blank": (lambda old: old[:-1] + [old[-1].replace(b":", b": ", 1)], "damaged"),
    "noise": (lambda old: [*old, os.urandom(400000) + b"\n"], "damaged"),
}


@pytest.mark.parametrize("what", DAMAGE)
def test_damage_is_reported_for_good_and_stops_no_run(tw, what):
    damage, problem = DAMAGE[what]
    run(tw), run(tw)
    ledger(tw).write_bytes(b"".join(damage(lines(tw))))
    assert (problem, None) in problems(tw)
    later = run(tw).check()
    assert (problem, None) in problems(tw)
    shutil.rmtree(later.path)
    assert ("removed", later.id) in problems(tw)


def test_a_later_bundle_shows_a_cut_when_the_saved_head_went_too(tw):
    first, second = run(tw), run(tw)
    shutil.rmtree(first.path)
    ledger(tw).write_bytes(b"")
    (tw.state / "ledger/head").unlink()
    assert problems(tw) == {("cut", None), ("unlisted", second.id)}
    shutil.rmtree(tw.state / "ledger")
    run(tw)
    assert problems(tw) == {("cut", None), ("unlisted", second.id)}


def test_a_ledger_that_its_own_key_rewrote_is_a_fork_to_a_later_bundle(tw):
    _, awkward, _ = run(tw), run(tw), run(tw)
    shutil.rmtree(awkward.path)
    old, key = lines(tw), ledgers.private_key(tw)
    new = old[:2]
    for text in old[:2] + old[4:]:
        kept = {name: value for name, value in json.loads(text).items()
                if name in ("event", "run", "sha256", "failed")}
        new.append(ledgers.following(new[-1], key, **kept))
    ledger(tw).write_bytes(b"".join(new))
    (tw.state / "ledger/head").unlink()
    assert problems(tw) == {("forked", None)}


def test_a_deletion_that_another_key_signed_excuses_nothing(tw):
    bundle = run(tw)
    forged = ledgers.following(lines(tw)[-1], ed25519.Ed25519PrivateKey.generate(), event="deleted",
                               run=bundle.id, sha256=forge.digest(bundle.path / "SHA256SUMS"))
    shutil.rmtree(bundle.path)
    ledger(tw).write_bytes(b"".join([*lines(tw), forged]))
    run(tw)
    assert problems(tw) >= {("removed", bundle.id), ("damaged", None)}


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("/dev/null", path)],
                         ids=["folder", "fifo", "link"])
def test_a_ledger_that_is_no_file_stops_no_run_and_loses_no_line(tw, folder, make):
    run(tw)
    ledger(tw).rename(folder / "kept")
    make(ledger(tw))
    run(tw).check()
    assert ("damaged", None) in problems(tw)
    assert "has lost its end" in tw("doctor", status=3).stdout
    sh("rm", "-r", ledger(tw))
    (folder / "kept").rename(ledger(tw))
    tw("index")
    assert len(events(tw)) == 4 and counts(tw) == {"present": 2}


@pytest.mark.once
def test_a_frozen_writer_holds_up_no_guest(tw):
    run(tw)
    with open(tw.state / "ledger/head") as head:
        fcntl.flock(head, fcntl.LOCK_EX)
        bundle = run(tw).check()
    assert tw.json("audit")["local"]["pending"] == 2
    tw("cleanup")
    assert events(tw)[2:] == [("armed", bundle.id), ("sealed", bundle.id)]
    assert tw.json("audit")["local"]["pending"] == 0


@pytest.mark.once
def test_many_write_at_once_while_it_is_audited_and_the_key_changes(tw, make_tap):
    run(tw)
    script = 'for n in 1 2 3; do "$@" || exit; done'
    writers = [subprocess.Popen(
        ["sh", "-c", script, "-", *tw.argv("record", "--name", f"vm{n}", "--interface",
                                           make_tap(f"many{n}").name, "--ring-size", "1MiB", "--",
                                           "true")],
        env=tw.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for n in range(12)]
    tw.children += writers
    while any(writer.poll() is None for writer in writers):
        tw("audit")
        if len(list(tw.state.glob("keys/retired-*"))) < 3:
            tw("key", "rotate")
    assert {writer.returncode for writer in writers} == {0}
    tw("index")
    assert counts(tw) == {"present": 37}
    assert [json.loads(line)["seq"] for line in lines(tw)] == list(range(1, len(lines(tw)) + 1))


@pytest.mark.once
def test_a_seal_on_a_full_disk_gets_its_line_later(tw, small_disk):
    tw.start("--min-free", "0")
    tw.wait_for_link()
    with open(ledger(tw), "ab") as file:
        file.write(b" " * (4096 - file.tell() - 1) + b"\n")
    with contextlib.suppress(OSError), open(small_disk / "junk", "wb", 0) as junk:
        while True:
            junk.write(bytes(4096))
    bundle = tw.bundle(tw("stop", "vm", status=None).stdout)
    (small_disk / "junk").unlink()
    tw("cleanup")
    assert json.loads(lines(tw)[-1])["sha256"] == forge.digest(bundle.path / "SHA256SUMS")
    assert problems(tw) == {("damaged", None)}, "only the padding"
