"""The radial functions and energy head that TorchMD-Net's two models share."""

import math

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch
from forcebench.errors import InputError

from .activations import Activation
from .potential import sum_per_structure


def cosine_envelope(distances: Tensor, cutoff: float) -> Tensor:
    return 0.5 * (torch.cos(distances.clamp(max=cutoff) * (math.pi / cutoff)) + 1)


class RadialBasis(nn.Module):
    """Gaussians of the distance (`gauss`), or of exp(-5 r / cutoff) times the envelope."""

    centres: Tensor
    sharpness: Tensor

    def __init__(self, kind: str, count: int, cutoff: float, trainable: bool) -> None:
        super().__init__()
        self.kind = kind
        self.cutoff = cutoff
        if kind == "expnorm":
            start = math.exp(-cutoff)
            centres = torch.linspace(start, 1, count)
            sharpness = torch.full([count], (2 / count * (1 - start)) ** -2)
        elif kind == "gauss":
            centres = torch.linspace(0, cutoff, count)
            sharpness = torch.tensor(0.5 * ((count - 1) / cutoff) ** 2)
        else:
            raise InputError(f"unknown radial basis {kind!r}; choose from expnorm, gauss")
        wrap = nn.Parameter if trainable else nn.Buffer
        self.centres, self.sharpness = wrap(centres), wrap(sharpness)

    def forward(self, distances: Tensor) -> Tensor:
        x = distances if self.kind == "gauss" else torch.exp(distances * (-5 / self.cutoff))
        exponent = self.sharpness * (x[:, None] - self.centres).square()
        # exp(-50) is far below rounding; smaller values would make slow subnormal numbers.
        basis = torch.exp(-exponent.clamp(max=50))
        if self.kind == "gauss":
            return basis
        return basis * cosine_envelope(distances, self.cutoff)[:, None]


class EnergyHead(nn.Module):
    """Atom features to structure energies: sum(std * network + reference) + mean."""

    def __init__(self, elements: int, channels: int, activation: str) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(channels, channels // 2), Activation(activation), nn.Linear(channels // 2, 1)
        )
        self.mean = nn.Buffer(torch.tensor(0.0))
        self.std = nn.Buffer(torch.tensor(1.0))
        self.references = nn.Buffer(torch.zeros(elements))

    def forward(self, x: Tensor, species: Tensor, batch: Batch) -> Tensor:
        energies = self.network(x)[:, 0] * self.std + self.references[species]
        return sum_per_structure(energies, batch) + self.mean
