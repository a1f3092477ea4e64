"""The stress trials of tests/lab/recorded.py, on Debian's own kernel."""
import os

import pytest

import recorded
from guest_kernel import steps

pytestmark = pytest.mark.once
ROUNDS = 4 if os.environ.get("STRESS") == "full" else 1


def test_recorded_or_not_forwarded(build, kernel, folder):
    console = kernel.run(build, folder, "recorded", os.environ.get("STRESS_SEED", "1"), str(ROUNDS),
                         programs=["tc", "zstd", "bpftool"], timeout=600 * ROUNDS)
    print(console)
    assert steps(console) == recorded.FAULTS * ROUNDS, console
