import pytest
import torch

from forcebench.verify.comparison import relative_errors
from forcebench.verify.rounding import beyond_rounding
from forcebench.verify.tolerances import FLOAT64


@pytest.mark.parametrize(
    ("expected", "found", "right"),
    [(3e-14, -1e-13, True), (3e-14, 1e-10, False), (1e-10, 1.001e-10, False), (0, "nan", False)],
)
def test_a_gradient_is_excused_only_if_both_sides_are_rounding(expected, found, right):
    def gradients(bias):
        weight, bias = torch.tensor([[1.0], [float(bias)]], dtype=torch.float64)
        return {"gradients/weight": weight, "gradients/bias": bias}

    errors = relative_errors(gradients(found), gradients(expected), torch.float64)
    assert not errors["gradients/bias"] <= FLOAT64
    assert (beyond_rounding(errors, gradients(expected))["gradients/bias"] <= FLOAT64) == right
