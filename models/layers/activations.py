"""Activations by name, each for tensors and for kernel formulas."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from forcebench._torch.dispatch import values_are_hidden
from forcebench.errors import InputError
from forcebench.kernels import gpu
from forcebench.kernels.expression import Expression
from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula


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


class Activation(Fusable):
    """For per-pair tensors, where autograd's second derivative takes many passes over memory."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.forms = activation_forms(name)

    def plain(self, x: Tensor) -> Tensor:
        return self.forms.plain(x)

    def native(self, x: Tensor) -> Tensor:
        if gpu.serves(x) and values_are_hidden():
            return self.plain(x)  # Inductor joins it with its neighbours, in fewer launches
        rows = x.flatten(0, -2)[:, None]
        return run(self.program, [rows], [], [rows.shape[0]])[0].view_as(x)

    def describe(self, formula: Formula) -> None:
        x = formula.input(1)[OWN_ROW][0]
        formula.add(formula.output(1), OWN_ROW, self.forms.formula(x))
