"""Runs the cmocka programs, one for each C file here."""
import pathlib
import subprocess

import pytest

PROGRAMS = sorted(path.stem for path in pathlib.Path(__file__).parent.glob("*.c"))


@pytest.mark.parametrize("program", PROGRAMS)
def test_unit(build, program, tmp_path):
    result = subprocess.run([build / "unit" / program], cwd=tmp_path, timeout=120, text=True,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert result.returncode == 0 and "[  PASSED  ]" in result.stdout, result.stdout
