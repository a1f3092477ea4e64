"""The lab's fixtures, so each scenario has a network namespace of its own."""
import random

import pytest

import load
from lab.conftest import (cleanup, contain, folder, host, internet, make_tap,  # noqa: F401
                          namespace, root, small_disk, tap, tw, wire)


@pytest.fixture
def chance():
    print(f"STRESS_SEED={load.SEED}")
    return random.Random(load.SEED)
