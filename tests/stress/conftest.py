"""The lab's fixtures, so each scenario has a network namespace of its own."""
import random

import pytest

import load
from lab.conftest import (contain, host, internet, make_tap, namespace,  # noqa: F401
                          root, skew_library, small_disk, tap, tw, wire)


@pytest.fixture
def chance():
    print(f"STRESS_SEED={load.SEED}")
    return random.Random(load.SEED)
