"""What SchNet and TensorNet share in simulation: filter convolutions, and the energy head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.frozen.layers import Block, Layers, Rows
from forcebench.kernels.neighbour_sum_source import Term

from .frozen import FrozenConvolution, one_kind
from .torchmd import cosine_envelope


@dataclass
class FilterLayer:
    """`update` takes the sums and the kept rows. `hand_on` turns its result into the next rows."""

    convolution: FrozenConvolution
    update: Callable[[Tensor, Tensor], Tensor]
    geometry: Callable[[Tensor], Tensor] | None = None  # of the direction to the sender
    hand_on: Callable[[Tensor], Rows] = Rows
    sends: int = 0
    keeps: int = 0

    def __call__(self, sent: Tensor, kept: Tensor, vectors: Tensor, block: Block) -> Rows:
        distances = torch.linalg.vector_norm(vectors, dim=1)
        if self.geometry is None:
            harmonics = distances.new_ones(len(distances), 1)
        else:
            harmonics = self.geometry(vectors / distances[:, None])
        sums = self.convolution(sent, harmonics, distances, block)
        return self.hand_on(self.update(torch.cat(sums, 1), kept))


def filter_convolution(model: Any, network: nn.Module, terms: list[Term]) -> FrozenConvolution:
    """`network` gives a filter for each of the terms, which are in the order of their sources."""
    sources = np.bincount([term.source for term in terms]).tolist()
    like = next(network.parameters())

    def radial(modules: Any, distances: Tensor, _: Any = None) -> Sequence[Tensor]:
        filters = modules(distances) * cosine_envelope(distances, model.cutoff)[:, None]
        return filters.unflatten(1, (len(terms), -1)).split(sources, 1)

    modules = nn.Sequential(model.basis, network)
    channels = [x.shape[2] for x in radial(modules, like.new_ones(1))]
    kinds = one_kind(len(model.elements))
    return FrozenConvolution(terms, channels, radial, modules, kinds, model.cutoff, like.dtype)


def parts_of(sizes: Sequence[int]) -> list[Term]:
    """Each part of the features has its own filter."""
    return [Term(n, n, 0, np.eye(size)[:, None]) for n, size in enumerate(sizes)]


def with_head(layers: list[FilterLayer], first: Rows, head: Any, readout: nn.Module) -> Layers:
    def energies(x: Tensor) -> Rows:
        return Rows(energies=head.network(readout(x))[:, 0] * head.std)

    layers[-1].hand_on = energies
    assert first.sent is not None and first.kept is not None
    return Layers(layers, first.sent, first.kept, head.references, float(head.mean))
