"""One residual network per element, evaluated on blocks of rows that share an element."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from ..layers.activations import activation_forms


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
        for layer in self.layers:
            x = layer(x, network)
        return x


class ElementLinear(nn.Module):
    def __init__(self, networks: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(networks, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(0.5 * torch.randn(networks, outputs))

    def forward(self, x: Tensor, network: Tensor) -> Tensor:
        bias = self.bias.index_select(0, network)[:, None]
        return torch.baddbmm(bias, x, self.weight.index_select(0, network))


class ResidualLayer(nn.Module):
    """activation(x W + b), times a time step; plus x, if the width stays or doubles."""

    def __init__(
        self, networks: int, inputs: int, outputs: int, activation: str, time_steps: bool
    ) -> None:
        super().__init__()
        self.linear = ElementLinear(networks, inputs, outputs)
        copies = outputs // inputs if outputs in (inputs, 2 * inputs) else 0
        self.step = None
        if time_steps and copies:
            self.step = nn.Parameter(0.5 + 0.1 * torch.randn(networks, outputs))
        self.finish = ResidualActivation(activation, copies)

    def forward(self, x: Tensor, network: Tensor) -> Tensor:
        y = self.linear(x, network)
        if self.step is None:
            return self.finish(y, x)
        y = self.finish.activation.plain(y) * self.step.index_select(0, network)[:, None]
        return _plus_copies(y, x)


def _plus_copies(y: Tensor, x: Tensor) -> Tensor:
    return (y.unflatten(-1, (-1, x.shape[-1])) + x.unsqueeze(-2)).flatten(-2)


class ResidualActivation(Fusable):
    """activation(y) plus `copies` of x laid side by side."""

    def __init__(self, activation: str, copies: int) -> None:
        super().__init__()
        self.activation = activation_forms(activation)
        self.copies = copies

    def plain(self, y: Tensor, x: Tensor) -> Tensor:
        y = self.activation.plain(y)
        return _plus_copies(y, x) if self.copies else y

    def native(self, y: Tensor, x: Tensor) -> Tensor:
        inputs = [y.flatten(0, 1).unflatten(1, (self.copies or 1, -1))]
        if self.copies:
            inputs.append(x.flatten(0, 1)[:, None])
        return run(self.program, inputs, [], [inputs[0].shape[0]])[0].view_as(y)

    def describe(self, formula: Formula) -> None:
        y = np.array([self.activation.formula(v) for v in formula.input(self.copies or 1)[OWN_ROW]])
        skip = formula.input(1)[OWN_ROW] if self.copies else 0.0
        formula.add(formula.output(len(y)), OWN_ROW, y + skip)
