"""A two-layer potential on e3nn's own modules, as a user of no known package would write it."""

import torch
from torch import Tensor, nn

from forcebench import Batch

with torch.serialization.safe_globals([slice]):  # e3nn 0.4 keeps slices in its tables
    from e3nn import o3
    from e3nn.nn import FullyConnectedNet

_RADIAL_FUNCTIONS = 8
_NEIGHBOURS = 25.0


class Layer(nn.Module):
    def __init__(self, given: str, result: str, paths: list[tuple[int, int, int]]) -> None:
        super().__init__()
        instructions = [(*path, "uvu", True) for path in paths]
        self.product = o3.TensorProduct(given, "0e+1o", result, instructions, shared_weights=False)
        sizes = [_RADIAL_FUNCTIONS, 16, self.product.weight_numel]
        self.radial = FullyConnectedNet(sizes, nn.functional.silu)
        self.mix = o3.Linear(result, result)

    def forward(self, x: Tensor, harmonics: Tensor, basis: Tensor, edges: Tensor) -> Tensor:
        messages = self.product(x[edges[1]], harmonics, self.radial(basis))
        sums = messages.new_zeros(len(x), messages.shape[1]).index_add(0, edges[0], messages)
        return self.mix(sums / _NEIGHBOURS**0.5)


class Network(nn.Module):
    def __init__(self, cutoff: float, channels: int) -> None:
        super().__init__()
        scalars, both = f"{channels}x0e", f"{channels}x0e+{channels}x1o"
        self.cutoff = cutoff
        self.embedding = nn.Embedding(119, channels)
        self.harmonics = o3.SphericalHarmonics([0, 1], True, "component")
        self.first = Layer(scalars, both, [(0, 0, 0), (0, 1, 1)])
        self.second = Layer(both, f"{scalars}+{scalars}", [(0, 0, 0), (1, 1, 1)])
        self.readout = nn.Linear(2 * channels, 1, bias=False)

    def forward(self, numbers: Tensor, vectors: Tensor, edges: Tensor) -> Tensor:
        """Each atom's energy."""
        lengths = vectors.norm(dim=1, keepdim=True) / self.cutoff
        waves = torch.pi * torch.arange(1, _RADIAL_FUNCTIONS + 1).to(lengths)
        basis = (waves * lengths).sin() / lengths * (1 - lengths).clamp(min=0) ** 2
        x, harmonics = self.embedding(numbers), self.harmonics(vectors)
        for layer in (self.first, self.second):
            x = layer(x, harmonics, basis, edges)
        return self.readout(nn.functional.silu(x))[:, 0]


class Potential(nn.Module):
    def __init__(self, elements: list[int], cutoff: float, channels: int) -> None:
        super().__init__()
        self.elements, self.cutoff = elements, cutoff
        self.network = Network(cutoff, channels)

    def forward(self, batch: Batch) -> Tensor:
        energies = self.network(batch.numbers, batch.vectors(), batch.edges)
        return energies.new_zeros(len(batch.cell)).index_add(0, batch.structure, energies)
