"""Before and after the layers: a structure's charge and spin, and the fitting network."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from forcebench.errors import InputError

from ..layers.activations import ActivationForms

CHARGES, SPINS = range(-100, 100), range(100)


def require_charge_and_spin(pair: Sequence[float]) -> None:
    if len(pair) != 2 or pair[0] not in CHARGES or pair[1] not in SPINS:
        raise InputError(
            f"charge_spin must be a whole charge from {CHARGES[0]} to {CHARGES[-1]} and a spin "
            f"multiplicity up to {SPINS[-1]}, not {list(pair)}"
        )


class ChargeSpinEmbedding(nn.Module):
    """What is added to each atom's embedding. `default` holds where a call gives no states."""

    def __init__(self, default: Sequence[int], channels: int, activation: str) -> None:
        super().__init__()
        require_charge_and_spin(default)
        self.default = [int(number) for number in default]
        self.charges = nn.Parameter(torch.randn(len(CHARGES), channels))
        self.spins = nn.Parameter(torch.randn(len(SPINS), channels))
        self.mix = nn.Linear(2 * channels, channels)
        self.activation = ActivationForms(activation).plain

    def forward(self, states: Tensor | None, structure: Tensor) -> Tensor:
        """`states` is (structures, 2)."""
        if states is None:
            charge, spin = (torch.full_like(structure, number) for number in self.default)
        else:
            charge, spin = states.long().index_select(0, structure).unbind(1)
        rows = self.charges.index_select(0, charge - CHARGES[0]), self.spins.index_select(0, spin)
        return self.activation(self.mix(torch.cat(rows, 1)))


class FittingLayer(nn.Module):
    """activation(x W + b), times a time step; plus x, if the width stays or doubles."""

    def __init__(self, inputs: int, outputs: int, activation: str, time_steps: bool) -> None:
        super().__init__()
        self.linear, self.activation = nn.Linear(inputs, outputs), ActivationForms(activation).plain
        self.copies = outputs // inputs if outputs in (inputs, 2 * inputs) else 0
        self.step = None
        if time_steps and self.copies:
            self.step = nn.Parameter(0.5 + 0.1 * torch.randn(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.linear(x))
        y = y if self.step is None else y * self.step
        return y + torch.cat([x] * self.copies, 1) if self.copies else y


def fitting_network(widths: Sequence[int], activation: str, time_steps: bool) -> nn.Sequential:
    """One for all elements, from `widths[0]` features to an energy."""
    hidden = (FittingLayer(*ends, activation, time_steps) for ends in pairwise(widths))
    return nn.Sequential(*hidden, nn.Linear(widths[-1], 1))
