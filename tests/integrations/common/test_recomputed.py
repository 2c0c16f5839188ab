import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from forcebench.integrations.common.recomputed import with_recomputed_graph


def compute(inputs):
    x, y, constant = inputs
    return {"energy": (x * y).sin(), "features": x.square(), "fixed": 2 * constant}


def recomputed(x, y):
    inputs = [x, y, torch.ones(1)]
    with torch.no_grad():
        values = compute(inputs)
    return with_recomputed_graph(values, compute, inputs)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
@pytest.mark.parametrize("name", ["energy", "features", "fixed"])
def test_derivatives_are_right_also_where_one_input_comes_from_another(check, name):
    x = torch.tensor([0.3, 1.1], dtype=torch.float64, requires_grad=True)
    assert check(lambda x: recomputed(x, x.exp())[name] * x, [x])


def test_a_hook_on_a_weight_runs_once():
    weight, seen = torch.ones(2, requires_grad=True), []
    weight.register_hook(seen.append)
    recomputed(weight, torch.ones(2))["energy"].sum().backward()
    assert len(seen) == 1


def test_a_weight_that_has_changed_since_is_an_error():
    frozen = torch.ones(2)
    energy = recomputed(torch.ones(2, requires_grad=True), frozen)["energy"]
    frozen += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        energy.sum().backward()
