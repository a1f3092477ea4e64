"""Every seed, and every input that once broke a target."""
import os
import subprocess

import pytest

import seeds


@pytest.mark.parametrize("target", seeds.SEEDS)
def test_replay(build, target, tmp_path):
    result = subprocess.run([build / "replay", *seeds.write(target, tmp_path)], timeout=120,
                            env={**os.environ, "FUZZ_TARGET": target}, capture_output=True)
    assert result.returncode == 0, result.stderr.decode(errors="replace")


@pytest.mark.parametrize("target", ["listing", "worker_messages"])
def test_the_seeds_of_the_stores_replies_are_understood(build, target, tmp_path):
    result = subprocess.run([build / "replay", *seeds.write(target, tmp_path)], capture_output=True,
                            env={**os.environ, "FUZZ_TARGET": target, "FUZZ_TRACE": "1"})
    assert b"evidence/vm/" in result.stdout


def test_the_kept_tls_sessions_are_decrypted(build):
    for case in (seeds.CASES / f"tls_session/tls-1.{minor}" for minor in (2, 3)):
        result = subprocess.run([build / "replay", case], capture_output=True,
                                env={**os.environ, "FUZZ_TARGET": "tls_session", "FUZZ_TRACE": "1"})
        assert b"0 question\n1 answer\n" in result.stdout
