import pytest

import controlled


@pytest.fixture
def lab(tw, internet, contain, cleanup):
    return controlled.Lab(tw, internet, contain, cleanup)
