"""What a model hands over for simulation: layers that each work on one block of atoms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

# For each thread, in edges. More would leave the cache, and fewer would leave Python too much time.
_BLOCK_WORK = 16384
_EDGES_OF_WORK_PER_ATOM = 32


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive atoms with all the edges that they receive, in the block's own numbering."""

    atoms: slice
    edges: slice
    sources: Tensor  # the system's number of each atom that sends to the block
    species: Tensor
    source_species: Tensor
    starts: Tensor  # (atoms + 1,): each atom's first edge
    senders: Tensor  # (edges,): places among the `sources`

    @property
    def receivers(self) -> Tensor:
        return torch.repeat_interleave(self.starts.diff())

    @cached_property
    def present(self) -> tuple[Tensor, Tensor]:
        """The species that receive, and those that send."""
        return self.species.unique(), self.source_species.unique()

    @cached_property
    def by_species(self) -> tuple[Tensor, dict[int, int]]:
        """The order that sorts the atoms by species, and how many each has."""
        species, counts = (x.tolist() for x in self.species.unique(return_counts=True))
        return self.species.argsort(stable=True), dict(zip(species, counts, strict=True))


class Rows(NamedTuple):
    """What a layer makes for the atoms of a block. The last layer makes only energies."""

    sent: Tensor | None = None  # the next layer reads these at the senders
    kept: Tensor | None = None  # and these only at the atom itself
    energies: Tensor | None = None


class Layer(Protocol):
    sends: int  # the widths of the rows that it makes, which a rank without atoms needs too
    keeps: int

    def __call__(self, sent: Tensor, kept: Tensor, vectors: Tensor, block: Block) -> Rows:
        """Rows of the block's sources, of its atoms, and of its edges. Autograd follows it."""


class Layers(NamedTuple):
    layers: Sequence[Layer]
    sent: Tensor  # for the first layer, by species
    kept: Tensor
    references: Tensor  # by species: energies that are added in float64
    offset: float = 0.0  # an energy of the whole structure


def blocks_of(species: Tensor, owned: int, receivers: Tensor, senders: Tensor) -> Iterator[Block]:
    """Of about equal work. The edges are sorted by receiver."""
    starts = np.searchsorted(receivers.numpy(), np.arange(owned + 1))
    work = starts + _EDGES_OF_WORK_PER_ATOM * np.arange(owned + 1)
    count = -(-work[-1] // (_BLOCK_WORK * torch.get_num_threads()))
    borders = np.unique(np.searchsorted(work, np.linspace(0, work[-1], count + 1)))
    places = np.empty(len(species), np.int64)
    for first, last in pairwise(borders.tolist()):
        edges = slice(int(starts[first]), int(starts[last]))
        own = senders[edges].numpy()
        # One edge of each sender is left standing, so the edges need no sorting.
        places[own] = numbers = np.arange(len(own))
        sources = np.sort(own[places[own] == numbers])
        places[sources] = numbers[: len(sources)]
        yield Block(
            slice(first, last),
            edges,
            torch.from_numpy(sources),
            species[first:last],
            species[torch.from_numpy(sources)],
            torch.from_numpy(starts[first : last + 1] - edges.start),
            torch.from_numpy(places[own]),
        )
