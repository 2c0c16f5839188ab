import pytest
import torch

from forcebench import Batch
from forcebench.core.sums import sum_in_parts

ATOMS = 200_000


def batch_of(sizes):
    structure = torch.repeat_interleave(torch.tensor(sizes))
    return Batch(None, structure, None, torch.zeros(len(sizes), 3, 3), None, None, None)


@pytest.mark.parametrize("sizes", [[ATOMS], [ATOMS - 4, 1, 3]], ids=["one", "several"])
@pytest.mark.parametrize(("mean", "spread"), [(-2041.8396, 0), (-2041.8396, 1), (0, 1), (0, 0)])
def test_float32_gives_the_float64_sum_rounded_and_the_same_gradient(sizes, mean, spread):
    batch, noise = batch_of(sizes), torch.randn(ATOMS, generator=torch.Generator().manual_seed(0))
    values = (mean + spread * noise).requires_grad_()
    exact = torch.zeros(len(sizes)).double().index_add(0, batch.structure, values.double())
    found = sum_in_parts(values, batch)
    assert found.dtype == torch.float32
    torch.testing.assert_close(found.double(), exact, rtol=torch.finfo(torch.float32).eps, atol=0)
    assert torch.autograd.grad(found.sum(), values)[0].eq(1).all()
