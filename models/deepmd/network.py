"""One residual network per element, evaluated on blocks of rows that share an element."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from ..layers.activations import activation_forms
from ..layers.linear import GroupedProduct, TallProduct

# Weights up to this size are cheap to copy for each block.
_LARGEST_COPIED = 128 * 128


class ElementNetworks(nn.Module):
    """Maps (blocks, rows, widths[0]) to (blocks, rows, widths[-1]), by each block's network."""

    def __init__(
        self, networks: int, widths: Sequence[int], activation: str, time_steps: bool
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            ResidualLayer(networks, inputs, outputs, activation, time_steps)
            for inputs, outputs in pairwise(widths)
        )

    def forward(self, x: Tensor, network: Tensor) -> Tensor:
        return self.finish(*self.unfinished(x, network)) if len(self.layers) else x

    @property
    def finish(self) -> "ResidualActivation":
        return cast(ResidualLayer, self.layers[-1]).finish

    def unfinished(self, x: Tensor, network: Tensor) -> tuple[Tensor, Tensor]:
        """The arguments of `finish`, for a kernel that does that step as well as its own."""
        *earlier, last = cast(list[ResidualLayer], self.layers)
        for layer in earlier:
            x = layer.finished(x, network)
        return last(x, network), x


class ElementLinear(nn.Module):
    def __init__(self, networks: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(networks, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(0.5 * torch.randn(networks, outputs))
        self.product = GroupedProduct() if inputs * outputs > _LARGEST_COPIED else TallProduct()

    def forward(self, x: Tensor, network: Tensor) -> Tensor:
        bias = self.bias.index_select(0, network)
        if isinstance(self.product, GroupedProduct):
            return self.product(x, self.weight, network) + bias[:, None]
        weight = self.weight.index_select(0, network)
        if x.shape[-1] == 1:
            return torch.addcmul(bias[:, None], x, weight)
        return self.product(x, weight, bias)


class ResidualLayer(nn.Module):
    """activation(x W + b), times a time step; plus x, if the width stays or doubles.

    That is `layer.finished(x, network)`, or `layer.finish(layer(x, network), x)`.
    """

    def __init__(
        self, networks: int, inputs: int, outputs: int, activation: str, time_steps: bool
    ) -> None:
        super().__init__()
        self.linear = ElementLinear(networks, inputs, outputs)
        self.activation = activation_forms(activation)
        copies = outputs // inputs if outputs in (inputs, 2 * inputs) else 0
        self.step = None
        if time_steps and copies:
            self.step = nn.Parameter(0.5 + 0.1 * torch.randn(networks, outputs))
        self.finish = ResidualActivation(activation if self.step is None else "identity", copies)
        self.spread = ScalarLayer(activation) if inputs == 1 and not copies else None

    def finished(self, x: Tensor, network: Tensor) -> Tensor:
        if self.spread is None:
            return self.finish(self(x, network), x)
        return self.spread(
            x, torch.cat([self.linear.weight, self.linear.bias[:, None]], 1), network
        )

    def forward(self, x: Tensor, network: Tensor) -> Tensor:
        y = self.linear(x, network)
        if self.step is None:
            return y
        return self.activation.plain(y) * self.step.index_select(0, network)[:, None]


class ScalarLayer(Fusable):
    """activation(x * weight + bias) of one number a row. `lines` is (networks, 2, width)."""

    def __init__(self, activation: str) -> None:
        super().__init__()
        self.activation = activation_forms(activation)

    def plain(self, x: Tensor, lines: Tensor, network: Tensor) -> Tensor:
        weight, bias = lines.index_select(0, network).split(1, 1)
        return self.activation.plain(torch.addcmul(bias, x, weight))

    def native(self, x: Tensor, lines: Tensor, network: Tensor) -> Tensor:
        of_rows = network[:, None].expand(x.shape[:2]).flatten()
        y = run(self.program, [x.flatten(0, 1), lines], [of_rows], [of_rows.shape[0]])[0]
        return y.view(*x.shape[:2], lines.shape[2])

    def describe(self, formula: Formula) -> None:
        network = formula.index()
        x = formula.input(1, channelled=False)[OWN_ROW][0]
        weight, bias = formula.input(2)[network]
        formula.add(formula.output(1), OWN_ROW, self.activation.formula(x * weight + bias))


class ResidualActivation(Fusable):
    """activation(y) plus `copies` of x laid side by side."""

    def __init__(self, activation: str, copies: int) -> None:
        super().__init__()
        self.activation = activation_forms(activation)
        self.copies = copies

    def plain(self, y: Tensor, x: Tensor) -> Tensor:
        y = self.activation.plain(y)
        if not self.copies:
            return y
        return (y.unflatten(-1, (self.copies, -1)) + x.unsqueeze(-2)).flatten(-2)

    def native(self, y: Tensor, x: Tensor) -> Tensor:
        inputs = self.kernel_inputs(y, x)
        return run(self.program, inputs, [], [inputs[0].shape[0]])[0].view_as(y)

    def describe(self, formula: Formula) -> None:
        values = self.values(formula)
        formula.add(formula.output(len(values)), OWN_ROW, values)

    def kernel_inputs(self, y: Tensor, x: Tensor) -> list[Tensor]:
        inputs = [y.flatten(0, 1).unflatten(1, (self.copies or 1, -1))]
        return [*inputs, x.flatten(0, 1)[:, None]] if self.copies else inputs

    def values(self, formula: Formula) -> NDArray[np.object_]:
        """Declares `kernel_inputs` in the formula, and gives one value per copy."""
        y = np.array([self.activation.formula(v) for v in formula.input(self.copies or 1)[OWN_ROW]])
        return y + formula.input(1)[OWN_ROW] if self.copies else y
