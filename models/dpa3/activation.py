"""The shared activations, and SiLUT: SiLU up to a threshold, and a bounded tanh above it."""

import math

import torch
from torch import Tensor, nn

from forcebench.errors import InputError
from forcebench.kernels.expression import Expression

from ..layers.activations import ACTIVATIONS, activation_forms

# Formulas cannot compare, so a step is a tanh that one rounding error below the threshold takes
# to exactly -1. The offset takes it to +1 on the threshold itself.
_STEEPNESS, _OFFSET = 1e24, 64.0


class Activation(nn.Module):
    """`name` is a shared activation's, `silut`, or `silut:THRESHOLD`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.threshold = _threshold(name)
        self.forms = activation_forms("silu" if self.threshold else name)
        sigmoid = 1 / (1 + math.exp(-self.threshold))
        self.height = self.threshold * sigmoid
        self.slope = sigmoid + self.height * (1 - sigmoid)

    def forward(self, x: Tensor) -> Tensor:
        if not self.threshold:
            return self.forms.plain(x)
        bounded = torch.tanh(self.slope * (x - self.threshold)) + self.height
        return torch.where(x < self.threshold, self.forms.plain(x), bounded)

    def formula(self, x: Expression, fixed: Expression) -> Expression:
        """`fixed` is x again, from detached inputs, so that the step is never differentiated."""
        if not self.threshold:
            return self.forms.formula(x)
        above = 0.5 * ((fixed - self.threshold) * _STEEPNESS + _OFFSET).tanh() + 0.5
        below = 1 - above
        # One sigmoid serves both sides, as tanh(y) = 2 sigmoid(2 y) - 1.
        stretch = 2 * self.slope * above
        sigmoid = ((below + stretch) * x - self.threshold * stretch).sigmoid()
        return (below * x + 2 * above) * sigmoid + (self.height - 1) * above


def _threshold(name: str) -> float:
    """Zero for an activation that has none."""
    if name in ACTIVATIONS:
        return 0.0
    kind, colon, given = name.partition(":")
    if kind != "silut":
        choices = ", ".join([*ACTIVATIONS, "silut", "silut:THRESHOLD"])
        raise InputError(f"unknown activation {name!r}; choose from {choices}")
    try:
        threshold = float(given) if colon else 3.0
    except ValueError:
        threshold = math.nan
    if not 0 < threshold < math.inf:
        raise InputError(f"the activation {name!r} needs a positive threshold, as in 'silut:10'")
    return threshold
