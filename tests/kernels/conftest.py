import pytest
import torch


@pytest.fixture
def three_threads():
    """An odd number, so that the work does not divide evenly."""
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)
