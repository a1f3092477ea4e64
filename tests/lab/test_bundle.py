"""The manifest, labels and attachments, the key, and verify."""
import os
import platform
import re
import shutil

import pytest

from network import GUEST_MAC, sh
from product import NIC

SEGMENT = "network/52-54-00-00-00-83.0000.pcapng.zst"


@pytest.fixture
def sealed(tw, tap):
    tw.start("--ring-size", "1MiB")
    tap.send(range(10))
    return tw.stop()


def test_the_manifest_describes_the_host_and_the_run(tw, sealed):
    manifest = sealed.manifest
    assert re.fullmatch(r"\d{8}T\d{6}Z-[0-9a-f]{8}", manifest["run"])
    assert sealed.path == tw.state / "evidence/vm" / manifest["run"]
    assert (manifest["format"], manifest["name"]) == (1, "vm")
    assert (manifest["host"], manifest["kernel"]) == (platform.node(), platform.release())
    assert tw("--version").stdout == f"tapwitness {manifest['version']}\n"
    assert manifest["started"] < manifest["ended"]
    assert manifest["clock"]["synchronized"] in (True, False)
    assert (manifest["containment"], manifest["policy"]) == ("observe_only", None)
    assert (sealed.nic["name"], sealed.nic["mac"]) == ("tap0", GUEST_MAC)


def test_labels_and_attachments_until_the_seal(tw, tap, folder):
    tw.start("--label", "job=1", "--label", "keep=me")
    tw("label", "vm", "job=2", 'note=a=b "é"\n\x1b[2J')
    (folder / "qemu.log").write_bytes(os.urandom(100000))
    tw("attach", "vm", folder / "qemu.log")
    tw("attach", "vm", "-", "--as", "result.json", input="{}")
    assert "already" in tw("attach", "vm", folder / "qemu.log", status=1).stderr
    tw("attach", "vm", folder / "qemu.log", "--as", "../manifest.json", status=2)
    assert "16.0 MiB" in tw("attach", "vm", "/dev/zero", status=1).stderr
    tw("label", "vm", "fine=1", "no equals sign", status=2)
    tw("label", "vm", *(f"k{i}=v" for i in range(63)), status=2)
    bundle = tw.stop()
    assert bundle.manifest["labels"] == {"job": "2", "keep": "me", "note": 'a=b "é"\n\x1b[2J'}
    assert (bundle.path / "attachments/qemu.log").read_bytes() == (folder / "qemu.log").read_bytes()
    assert [a["bytes"] for a in bundle.manifest["attachments"]] == [100000, 2]
    assert "no live run" in tw("label", "vm", "late=1", status=1).stderr
    assert "\x1b" not in tw("list").stdout and "job=2" in tw("list").stdout
    bundle.check()


def test_verify_accepts_every_way_to_name_a_run(tw, sealed):
    copy = shutil.copytree(sealed.path, tw.folder / "elsewhere")
    for run in ("vm", f"vm/{sealed.path.name}", sealed.path, f"{sealed.path}/", copy):
        out = tw("verify", run, "--require-complete").stdout
        assert "intact" in out and str(sealed.key) in out and "completeness  complete" in out
    tw("verify", "nobody", status=1)


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def relink(path):
    outside = path.parents[3] / "outside"
    path.rename(outside)
    path.symlink_to(outside)


def as_fifo(path):
    path.unlink()
    os.mkfifo(path)


def test_verify_names_the_file_for_any_damage(tw, sealed):
    def cut(path):
        os.truncate(path, path.stat().st_size - 1)

    cases = [(name, damage) for damage in (flip, cut, os.unlink, relink, as_fifo)
             for name in (SEGMENT, "events.jsonl", "manifest.json", "SHA256SUMS", "SHA256SUMS.sig")]
    cases += [(name, lambda path: path.touch()) for name in ("extra", ".hidden", "network/extra")]
    cases += [("folder", os.mkdir), ("network/folder", os.mkdir)]
    for number, (name, damage) in enumerate(cases):
        copy = shutil.copytree(sealed.path, tw.folder / f"case{number}/a/b/c")
        damage(copy / name)
        assert name in tw("verify", copy, status=3).stdout.split("BROKEN")[1], (name, damage)


def test_a_hostile_file_name_is_shown_as_text(tw, sealed):
    (sealed.path / "evil\x1b[2J\nseal intact").touch()
    assert "evil\\x1b[2J\\x0aseal intact: added" in tw("verify", "vm", status=3).stdout


def test_a_bundle_signed_again_with_another_key_fails(tw, sealed, folder):
    sh("openssl", "genpkey", "-algorithm", "ed25519", "-out", folder / "forger.key")
    sh("openssl", "pkey", "-in", folder / "forger.key", "-pubout", "-out", sealed.path / "host.pub")
    files = [SEGMENT, "events.jsonl", "host.pub", "manifest.json"]
    (sealed.path / "SHA256SUMS").write_text(sh("sha256sum", *files, cwd=sealed.path))
    sh("openssl", "pkeyutl", "-sign", "-inkey", folder / "forger.key", "-rawin", "-in",
       "SHA256SUMS", "-out", "SHA256SUMS.sig", cwd=sealed.path)
    verdict = tw.json("verify", "vm", status=3)
    assert [problem["file"] for problem in verdict["problems"]] == ["SHA256SUMS.sig"]
    assert verdict["completeness"] is None
    inside = tw("verify", "vm", "--key", sealed.path / "host.pub", status=2)
    assert "proves nothing" in inside.stderr
    trusted = shutil.copy(sealed.path / "host.pub", folder / "trusted.pub")
    assert str(trusted) in tw("verify", "vm", "--key", trusted).stdout


def test_a_bundle_passed_off_as_another_run_fails(tw, sealed):
    shutil.copytree(sealed.path, sealed.path.parent / "20991231T000000Z-00000000")
    assert "another run" in tw("verify", "vm", status=3).stdout


def test_a_stripped_signature_is_not_made_again(tw, sealed):
    (sealed.path / "SHA256SUMS.sig").unlink()
    assert f"kept {sealed.id}: it has no signature" in tw("cleanup", status=3).stdout
    assert "SHA256SUMS.sig: removed" in tw("verify", "vm", status=3).stdout


def test_a_segment_removed_before_the_seal_is_not_forgotten(tw, tap):
    tw.start()
    tw.bundles()[0].segments()[0].unlink()
    assert "file_changed" in tw("stop", "vm", status=3).stderr
    assert f"{SEGMENT}: removed" in tw("verify", "vm", status=3).stdout


def test_a_segment_cut_before_the_seal_is_a_gap(tw, tap):
    tw.start()
    os.truncate(tw.bundles()[0].segments()[0], 10)
    tap.send(range(10))
    assert "file_changed" in tw("stop", "vm", status=3).stderr


def test_require_complete(tw):
    tw.finish(tw.record("--wait", "1ms"), "failed")
    assert "completeness  failed" in tw("verify", "vm").stdout
    assert "no_interface" in tw("verify", "vm", "--require-complete", status=3).stdout


def test_without_a_key_verify_cannot_pass(tw, sealed):
    sealed.key.unlink()
    assert "--key" in tw("verify", "vm", status=4).stderr


def test_a_lost_private_key_is_not_silently_replaced(tw, sealed):
    (tw.state / "keys/host.key").unlink()
    assert "restore it" in tw("start", "--name", "vm", "--interface", NIC, status=1).stderr
    sealed.check()
