"""MACE's functions of one distance. All are the same from both ends of a pair."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ..layers.activations import Activation
from ..layers.linear import TallProduct


def polynomial_envelope(x: Tensor, p: int) -> Tensor:
    """Falls from 1 to 0 as x goes from 0 to 1, where two derivatives vanish too."""
    x = x.clamp(max=1)
    # 1 - (p + 1)(p + 2)/2 x^p + p (p + 2) x^(p + 1) - p (p + 1)/2 x^(p + 2), with its triple root
    # taken out so that no digits cancel near the cutoff.
    series = torch.full_like(x, p * (p + 1) / 2)
    for k in range(p - 1, 0, -1):
        series = series * x + k * (k + 1) / 2
    return (1 - x) ** 3 * series


class BesselBasis(nn.Module):
    """`agnesi` is (a, q, p) of the Agnesi transform, and `soft` the steepness of the soft one.

    Either needs the elements' covalent `radii`.
    """

    def __init__(
        self,
        count: int,
        cutoff: float,
        envelope_power: int,
        agnesi: Sequence[float] | None,
        soft: float | None,
        radii: Sequence[float],
    ) -> None:
        super().__init__()
        self.cutoff, self.envelope_power = cutoff, envelope_power
        self.agnesi = None if agnesi is None else tuple(agnesi)
        self.soft = soft
        self.radii = nn.Buffer(torch.tensor(radii))
        self.frequencies = nn.Buffer(torch.arange(1.0, count + 1) * (math.pi / cutoff))
        self.prefactor = nn.Buffer(torch.tensor(math.sqrt(2 / cutoff)))

    def forward(self, distances: Tensor, species: Tensor, first: Tensor, second: Tensor) -> Tensor:
        x = distances
        if self.agnesi is not None or self.soft is not None:
            radii = self.radii[species]
            bond = radii[first] + radii[second]
        if self.agnesi is not None:
            a, q, p = self.agnesi
            scaled = 2 * distances / bond
            x = 1 / (1 + a * scaled**q / (1 + scaled ** (q - p)))
        elif self.soft is not None:
            # Levels off at 3/4 of the bond, by a step that runs from there to 4/3 of it.
            excess = distances - 0.75 * bond
            x = 0.75 * bond + excess * torch.sigmoid(self.soft * (24 / 7 * excess / bond - 1))
        envelope = polynomial_envelope(distances / self.cutoff, self.envelope_power)
        return torch.sin(x[:, None] * self.frequencies) * (self.prefactor * envelope / x)[:, None]


class NormalisedNetwork(nn.Module):
    """e3nn's perceptron: weights of unit variance, no biases, SiLU scaled to keep the variance."""

    def __init__(self, widths: Sequence[int], silu_norm: float) -> None:
        super().__init__()
        self.silu_norm = silu_norm
        self.weights = nn.ParameterList(torch.randn(shape) for shape in pairwise(widths))
        self.activation = Activation("silu")
        self.product = TallProduct()

    def forward(self, x: Tensor) -> Tensor:
        return self.product(*self.unfinished(x))

    def unfinished(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's input and matrix."""
        first, *later = self.weights
        matrix = first / math.sqrt(first.shape[0])
        for weight in later:
            x = self.activation(self.product(x, matrix))
            matrix = weight * (self.silu_norm / math.sqrt(weight.shape[0]))
        return x, matrix


class Repulsion(nn.Module):
    """The Ziegler-Biersack-Littmark energy of each pair, cut off at the sum of covalent radii."""

    def __init__(self, elements: Sequence[int], radii: Sequence[float], power: int) -> None:
        super().__init__()
        self.power = power
        self.charges = nn.Buffer(torch.tensor([float(z) for z in elements]), persistent=False)
        self.radii = nn.Buffer(torch.tensor(radii))
        self.amplitudes = nn.Buffer(torch.tensor([0.1818, 0.5099, 0.2802, 0.02817]))
        self.screening_exponent = nn.Buffer(torch.tensor(0.3))
        self.screening_length = nn.Buffer(torch.tensor(0.4543))  # in Bohr radii

    def forward(self, distances: Tensor, species: Tensor, first: Tensor, second: Tensor) -> Tensor:
        charges, radii = self.charges[species], self.radii[species]
        powers = charges**self.screening_exponent
        x = distances * (powers[first] + powers[second]) / (0.529 * self.screening_length)
        decays = torch.stack([-rate * x for rate in (3.2, 0.9423, 0.4028, 0.2016)], 1)
        screening = (self.amplitudes * decays.exp()).sum(1)
        envelope = polynomial_envelope(distances / (radii[first] + radii[second]), self.power)
        return 14.3996 * charges[first] * charges[second] / distances * screening * envelope
