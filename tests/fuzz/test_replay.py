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
