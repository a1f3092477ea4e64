import pytest

from sandbox import Sandbox


@pytest.fixture
def real(tw):
    """With the real QEMU."""
    return Sandbox(tw)


@pytest.fixture
def box(real):
    return real.use_stand_in()
