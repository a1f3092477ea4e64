"""What tapwitness-image refuses. The guides' tests build images with it, and boot them."""
import os
import subprocess

import pytest

from network import sh


@pytest.mark.parametrize("args, status, words", [
    ([], 2, "Usage"),
    (["new.img", "other.img"], 2, "unexpected argument"),
    (["new.img", "--size"], 2, "needs a value"),
    (["--size=500M", "new.img"], 2, "whole gibibytes"),
    (["--trust", "missing", "new.img"], 2, "cannot read missing"),
    (["--trust", "both.pem", "new.img"], 2, "no private key"),
    (["--ssh-key", "old.img", "new.img"], 2, "a public SSH key"),
    (["--mirror", "https://me:secret@mirror.example/", "new.img"], 2, "would stay in the image"),
    (["old.img"], 1, "is there already"),
    (["gone/new.img"], 1, "does not exist"),
    (["--trust", "root.pem", "new.img"], 25, "no mirror"),
])
def test_a_failure_leaves_nothing(checkout, folder, args, status, words):
    sh("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=lab",
       "-keyout", "key.pem", "-out", "root.pem", cwd=folder)
    (folder / "both.pem").write_text(sh("cat", "root.pem", "key.pem", cwd=folder))
    (folder / "old.img").write_text("kept")
    (folder / "mmdebstrap").write_text("#!/bin/sh\necho no mirror\nexit 25\n")
    (folder / "mmdebstrap").chmod(0o755)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = subprocess.run([checkout / "units/tapwitness-image", *args], cwd=folder, text=True,
                            env={"PATH": f"{folder}:{os.environ['PATH']}"}, capture_output=True)
    assert result.returncode == status and words in result.stderr, result.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
