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
_BLOCK_WORK = 24576
_EDGES_OF_WORK_PER_ATOM = 32


@dataclass(frozen=True, eq=False)
class Block:
    """Atoms that lie together, sorted by species, with all the edges that they receive."""

    atoms: Tensor  # the system's number of each
    edges: Tensor
    sources: Tensor  # the system's number of each atom that sends to the block
    species: Tensor
    source_species: Tensor
    starts: Tensor  # (atoms + 1,): each atom's first edge
    senders: Tensor  # (edges,): places among the `sources`

    @property
    def receivers(self) -> Tensor:
        return torch.repeat_interleave(self.starts.diff())

    @cached_property
    def counts(self) -> dict[int, int]:
        """Of the atoms of each species."""
        return _counts(self.species)

    @cached_property
    def sending(self) -> list[int]:
        """The species among the sources."""
        return list(_counts(self.source_species))


def _counts(species: Tensor) -> dict[int, int]:
    return {each: n for each, n in enumerate(np.bincount(species.numpy()).tolist()) if n}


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
    places, kinds = np.empty(len(species), np.int64), species.numpy()
    for first, last in pairwise(borders.tolist()):
        atoms = first + np.argsort(kinds[first:last], kind="stable")
        degrees = starts[atoms + 1] - starts[atoms]
        own_starts = np.concatenate([[0], degrees.cumsum()])
        numbers = np.arange(own_starts[-1])
        edges = numbers + np.repeat(starts[atoms] - own_starts[:-1], degrees)
        # One edge of each sender is left standing, so the edges need no sorting.
        places[own := senders.numpy()[edges]] = numbers
        sources = np.sort(own[places[own] == numbers])
        places[sources] = numbers[: len(sources)]
        arrays = atoms, edges, sources, kinds[atoms], kinds[sources], own_starts, places[own]
        yield Block(*map(torch.from_numpy, arrays))
