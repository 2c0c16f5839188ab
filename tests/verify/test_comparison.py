from math import isnan, nan

import pytest
import torch

from forcebench.verify.comparison import relative_errors, worst
from forcebench.verify.tolerances import tolerance


def errors(found, expected):
    def tensors(values):
        return {key: torch.tensor(value, dtype=torch.float64) for key, value in values.items()}

    return relative_errors(tensors(found), tensors(expected), torch.float32)


def test_an_energy_that_cancels_is_measured_against_the_forces():
    forces = {"forces": [[3.0, 4.0, 0.0]]}
    found = errors({"energy": [2e-6]} | forces, {"energy": [1e-6]} | forces)
    assert found["energy"] == pytest.approx(2.5e-7)


def test_noise_in_a_zero_gradient_passes_but_a_small_gradient_may_not_vanish():
    expected = {"g/large": [1.0], "g/zero": [0.0], "g/small": [1e-9], "g/missing": [1e-9]}
    found = errors({"g/large": [1.0], "g/zero": [1e-8], "g/small": [0.0]}, expected)
    assert found == pytest.approx({"g/large": 0, "g/zero": 1e-5, "g/small": 1, "g/missing": 1})


def test_a_shape_that_would_broadcast_fails():
    assert isnan(errors({"forces": [1.0]}, {"forces": [1.0, 1.0]})["forces"])


def test_nan_is_the_worst_wherever_it_stands():
    assert isnan(worst([1.0, nan, 2.0]))


@pytest.mark.parametrize("quantity", ["energy", "forces", "hvp", "parameter_gradients"])
def test_tolerances_follow_eager_between_a_floor_and_a_cap(quantity):
    assert tolerance(quantity, torch.float64, 1.0, copies=125) == 1e-9
    assert tolerance(quantity, torch.float32, 3e-5, copies=1) == pytest.approx(3e-4)
    assert 1e-5 < tolerance(quantity, torch.float32, 0.0, copies=1) <= 1e-4
    assert tolerance(quantity, torch.float32, nan, copies=1) <= 1e-4
    assert tolerance(quantity, torch.float32, 1.0, copies=125) < 0.005
