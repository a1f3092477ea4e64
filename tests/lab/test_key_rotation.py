"""`key rotate`, as the host and as someone who has only the first key."""
import json
import shutil

import pytest

import forge
import ledgers
from ledgers import lines, problems
from network import sh
from short_runs import run


@pytest.fixture
def first(tw, tap, folder):
    """A bundle, and a copy of the key that signed it."""
    bundle = run(tw)
    return bundle, shutil.copy(tw.state / "keys/host.pub", folder / "first.pub")


def fingerprint(path):
    return sh("sh", "-c", f"openssl pkey -pubin -in {path} -outform DER | sha256sum")[:64]


def test_old_bundles_verify_and_the_old_key_leads_to_the_new(tw, first, folder):
    old, key = first
    secret = (tw.state / "keys/host.key").read_text()
    tw.start(name="live")
    tw.wait_for_link(name="live")
    change = tw.json("key", "rotate")
    assert change["old_key_sha256"] == fingerprint(key) != change["key_sha256"]
    tw("key", "rotate")
    newest = fingerprint(tw.state / "keys/host.pub")
    new = tw.stop(name="live")
    assert not any(path.read_text() == secret for path in (tw.state / "keys").iterdir())
    assert (tw.state / "keys/host.key").stat().st_mode & 0o777 == 0o600
    tw("label", "--addendum", old.id, "case=7")
    assert len(tw.json("verify", old.id)["addenda"]) == 1
    assert len(tw.json("verify", old.id, "--key", key)["addenda"]) == 1
    copy = shutil.copytree(new.path, folder / "copy")
    export = tw("export", new.id).stdout.split()[0]
    for path in (copy, export):
        result = tw.json("verify", path, "--key", key)
        assert (result["key_sha256"], result["signed_by"]) == (fingerprint(key), newest)
    assert "a key that it was rotated to" in tw("verify", copy, "--key", key).stdout
    assert tw.json("audit", "--key", key)["local"]["runs"]["present"] == 2
    assert tw.json("search", "case=7", "--key", key)["searched"] == 2
    tw("verify", old.id, "--key", tw.state / "keys/host.pub", status=3)
    assert tw.json("audit", "--key", tw.state / "keys/host.pub")["local"]["runs"]["present"] == 2
    assert "matches host.pub" in tw("doctor", status=None).stdout


def test_a_rotation_that_the_old_key_did_not_sign_leads_nowhere(tw, first, folder):
    _, key = first
    tw("key", "rotate")
    bundle = run(tw)
    manifest = bundle.manifest
    tw.state = folder / "thief"
    theirs = forge.host_key(tw).with_suffix(".pub").read_text().splitlines()[1]
    manifest["key_rotations"][0]["new_key"] = theirs
    forge.reseal(tw, bundle, manifest)
    assert "wrong signature" in tw("verify", bundle.path, "--key", key, status=3).stdout


@pytest.mark.parametrize("thief", ["signs", "rotates it too"])
def test_a_replaced_key_signs_no_more_lines(tw, first, folder, thief):
    bundle, _ = first
    shutil.copytree(tw.state / "keys", folder / "thief/keys")
    tw("key", "rotate")
    own, tw.state, claims = tw.state, folder / "thief", {}
    if thief != "signs":
        tw("key", "rotate")
        claims["key_rotations"] = json.loads((tw.state / "keys/rotations.json").read_text())
    stolen, claims["key_sha256"] = ledgers.private_key(tw), fingerprint(tw.state / "keys/host.pub")
    tw.state = own
    forged = ledgers.following(lines(tw)[-1], stolen, event="deleted", run=bundle.id,
                               sha256=forge.digest(bundle.path / "SHA256SUMS"), **claims)
    ledgers.ledger(tw).write_bytes(b"".join([*lines(tw), forged]))
    shutil.rmtree(bundle.path)
    assert problems(tw) == {("removed", bundle.id), ("damaged", None)}


@pytest.mark.once
@pytest.mark.parametrize("renames", [1, 2, 3, 4])
def test_a_kill_at_any_step_leaves_a_key_that_works(tw, first, renames):
    _, key = first
    killed = tw("key", "rotate", status=None, prefix=[
        "strace", "-qq", "-o", "/dev/null", "-e", f"inject=renameat:signal=KILL:when={renames}"])
    assert killed.returncode == -9
    tw("verify", run(tw).check().path, "--key", key)
    tw("key", "rotate")
    tw("verify", run(tw).check().path, "--key", key)
    assert tw.json("audit", "--key", key)["local"]["runs"]["present"] == 3


def test_it_refuses_what_would_lose_something(tw, tap):
    assert "host.key" in tw("key", "rotate", status=1).stderr and not tw.state.exists()
    run(tw)
    tw("key", "rotate")
    key = (tw.state / "keys/host.key").read_text()
    (tw.state / "keys/rotations.json").write_text(json.dumps({}))
    assert "rotations.json" in tw("key", "rotate", status=1).stderr
    assert (tw.state / "keys/host.key").read_text() == key
    run(tw).check()
