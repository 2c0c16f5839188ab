"""SchNet as TorchMD-Net's graph network (Schütt et al. 2018; Thölke and De Fabritiis 2022)."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.padding import Padding
from forcebench.errors import Unsupported
from forcebench.frozen.layers import Layers, Rows
from forcebench.kernels.lookup import Lookup, has_tables, lookups

from .layers.activations import Activation
from .layers.convolution import FilterConvolution
from .layers.frozen_filters import FilterLayer, filter_convolution, parts_of, with_head
from .layers.linear import TallLinear, factored
from .layers.pairs import PairVectors, lengths, pair_topology
from .layers.potential import MANY_ATOMS, Potential, require_at_least
from .layers.torchmd import EnergyHead, RadialBasis, cosine_envelope


class SchNet(Potential):
    atoms_for_layers = MANY_ATOMS

    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 5.0,
        channels: int = 128,
        layers: int = 6,
        radial_functions: int = 50,
        *,
        radial_basis: str = "expnorm",
        trainable_basis: bool = False,
        activation: str = "silu",
        neighbour_embedding: bool = True,
    ) -> None:
        super().__init__(elements, cutoff)
        require_at_least(2, channels=channels)
        require_at_least(1, radial_functions=radial_functions)
        require_at_least(0, layers=layers)
        self.vectors = PairVectors()
        self.basis = RadialBasis(radial_basis, radial_functions, self.cutoff, trainable_basis)
        self.embedding = nn.Embedding(len(elements), channels)
        self.neighbour_embedding = None
        if neighbour_embedding:
            self.neighbour_embedding = NeighbourEmbedding(len(elements), channels, radial_functions)
        self.interactions = nn.ModuleList(
            Interaction(channels, radial_functions, activation) for _ in range(layers)
        )
        self.head = EnergyHead(len(elements), channels, activation)

    def topology(self, batch: Batch) -> Topology:
        return {"species": self.species(batch), **pair_topology(batch)}

    def padded_topology(self, topology: Topology, padding: Padding) -> Topology:
        return padding.of_atoms(topology, "species") | padding.of_pairs(topology)

    def portable_topology(self, batch: Batch, pairs: Topology) -> Topology:
        return {"species": self.portable_species(batch), **pairs}

    def distances(self, batch: Batch, pairs: Topology) -> Tensor:
        return lengths(self.vectors(batch, pairs["first"], pairs["second"], pairs["shifts"]))

    def radial_functions(
        self, distances: Tensor, kinds: None = None
    ) -> Iterator[Tensor | tuple[Tensor, Tensor]]:
        basis = self.basis(distances)
        return (factored(module.filter, basis) for module in self._convolving())

    def _filters(self, distances: Tensor) -> Iterator[Tensor]:
        basis = self.basis(distances)
        return (module.filter(basis)[:, None] for module in self._convolving())

    def _convolving(self) -> list[Any]:
        return [x for x in (self.neighbour_embedding, *self.interactions) if x is not None]

    def layers_for_simulation(self) -> Layers:
        x, around = self.embedding.weight, self.neighbour_embedding
        if not (modules := self._convolving()):
            raise Unsupported("it has no layer")
        convolutions = (filter_convolution(self, each.filter, parts_of([1])) for each in modules)
        layers = [
            FilterLayer(convolution, module.finished)
            for convolution, module in zip(convolutions, modules, strict=True)
        ]
        for layer, following in zip(layers, modules[1:], strict=False):
            layer.hand_on, layer.sends, layer.keeps = following.rows, x.shape[1], x.shape[1]
        first = modules[0].rows(x) if around is None else Rows(around.embedding.weight, x)
        return with_head(layers, first, self.head, nn.Identity())

    def forward(self, batch: Batch) -> Tensor:
        topology = batch.topology(self)
        species, first, second = topology["species"], topology["first"], topology["second"]
        distances = self.distances(batch, topology)
        tabulated = has_tables(topology)
        filters = iter(lookups(topology, distances) if tabulated else self._filters(distances))
        pairs = (cosine_envelope(distances, self.cutoff), first, second)

        x = self.embedding(species)
        if self.neighbour_embedding is not None:
            x = self.neighbour_embedding(x, species, next(filters), pairs)
        for interaction in self.interactions:
            x = interaction(x, next(filters), pairs)
        return self.head(x, species, batch)


class NeighbourEmbedding(nn.Module):
    def __init__(self, elements: int, channels: int, radial_functions: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(elements, channels)
        self.filter = TallLinear(radial_functions, channels)
        self.convolution = FilterConvolution()
        self.combine = nn.Linear(2 * channels, channels)

    def forward(
        self, x: Tensor, species: Tensor, filters: Tensor | Lookup, pairs: tuple[Tensor, ...]
    ) -> Tensor:
        return self.finished(self.convolution(self.embedding(species)[:, None], filters, *pairs), x)

    def finished(self, around: Tensor, x: Tensor) -> Tensor:
        return self.combine(torch.cat([x, around.squeeze(1)], 1))


class Interaction(nn.Module):
    def __init__(self, channels: int, radial_functions: int, activation: str) -> None:
        super().__init__()
        self.filter = nn.Sequential(
            TallLinear(radial_functions, channels),
            Activation(activation),
            TallLinear(channels, channels),
        )
        self.send = nn.Linear(channels, channels, bias=False)
        self.convolution = FilterConvolution()
        self.update = nn.Sequential(
            nn.Linear(channels, channels), Activation(activation), nn.Linear(channels, channels)
        )

    def forward(self, x: Tensor, filters: Tensor | Lookup, pairs: tuple[Tensor, ...]) -> Tensor:
        return self.finished(self.convolution(self.send(x)[:, None], filters, *pairs), x)

    def finished(self, received: Tensor, x: Tensor) -> Tensor:
        return x + self.update(received.squeeze(1))

    def rows(self, x: Tensor) -> Rows:
        return Rows(self.send(x), x)
