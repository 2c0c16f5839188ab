from pathlib import Path

import pytest
import torch

from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.verify.precision import default_dtype

FIXTURES = Path(__file__).parent / "fixtures"


def pytest_generate_tests(metafunc):
    if "learned" in metafunc.fixturenames:
        names = sorted(path.stem for path in FIXTURES.glob("*_*.npz"))
        metafunc.parametrize("learned", names)


@pytest.fixture
def stored():
    """Loads a fixture that `make_fixtures.py` made from upstream."""
    return lambda name: PlainCheckpoint.load(FIXTURES / f"{name}.npz")


@pytest.fixture
def float64():
    with default_dtype(torch.float64):
        yield
