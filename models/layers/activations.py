"""Activations by name, each for tensors and for kernel formulas."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from forcebench._torch.dispatch import values_are_hidden
from forcebench.errors import InputError
from forcebench.kernels import gpu
from forcebench.kernels.expression import Expression
from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

# Formulas cannot compare, so a step is a tanh that one rounding error below the threshold takes
# to exactly -1. The offset takes it to +1 on the threshold itself.
_STEEPNESS, _OFFSET = 1e24, 64.0


class Forms(NamedTuple):
    plain: Callable[[Tensor], Tensor]
    formula: Callable[[Expression], Expression]


def _identity(x: Expression) -> Expression:
    return x


def _silu(x: Expression) -> Expression:
    return x * x.sigmoid()


ACTIVATIONS = {
    "identity": Forms(torch.positive, _identity),
    "sigmoid": Forms(torch.sigmoid, Expression.sigmoid),
    "silu": Forms(torch.nn.functional.silu, _silu),
    "tanh": Forms(torch.tanh, Expression.tanh),
}


def activation_forms(name: str) -> Forms:
    if name not in ACTIVATIONS:
        raise InputError(f"unknown activation {name!r}; choose from {', '.join(ACTIVATIONS)}")
    return ACTIVATIONS[name]


class ActivationForms:
    """Also `silut` or `silut:THRESHOLD`: SiLU up to a threshold, and a bounded tanh above it."""

    def __init__(self, name: str) -> None:
        self.threshold = _threshold(name)
        self.below = ACTIVATIONS["silu" if self.threshold else name]
        sigmoid = 1 / (1 + math.exp(-self.threshold))
        self.height = self.threshold * sigmoid
        self.slope = sigmoid + self.height * (1 - sigmoid)

    def plain(self, x: Tensor) -> Tensor:
        if not self.threshold:
            return self.below.plain(x)
        bounded = torch.tanh(self.slope * (x - self.threshold)) + self.height
        return torch.where(x < self.threshold, self.below.plain(x), bounded)

    def inputs(self, tensors: list[Tensor]) -> list[Tensor]:
        """For `formula`. The step reads them again, detached, and so is never differentiated."""
        return [*tensors, *(x.detach() for x in tensors if self.threshold)]

    def formula(self, read: Callable[[], Any]) -> Any:
        """Of each entry of the array that `read` makes from inputs that it declares."""
        if not self.threshold:
            return np.array([self.below.formula(x) for x in read()])
        return np.array([self._silut(x, fixed) for x, fixed in zip(read(), read(), strict=True)])

    def _silut(self, x: Expression, fixed: Expression) -> Expression:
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


class Activation(Fusable):
    """For per-pair tensors, where autograd's second derivative takes many passes over memory."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.forms = ActivationForms(name)

    def plain(self, x: Tensor) -> Tensor:
        return self.forms.plain(x)

    def native(self, x: Tensor) -> Tensor:
        if gpu.serves(x) and values_are_hidden():
            return self.plain(x)  # Inductor joins it with its neighbours, in fewer launches
        rows = x.flatten(0, -2)[:, None]
        return run(self.program, self.forms.inputs([rows]), [], [rows.shape[0]])[0].view_as(x)

    def describe(self, formula: Formula) -> None:
        values = self.forms.formula(lambda: formula.input(1)[OWN_ROW])
        formula.add(formula.output(1), OWN_ROW, values)
