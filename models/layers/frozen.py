"""The convolution of every frozen model: on a table of its radial functions, where one serves."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.frozen.layers import Block
from forcebench.frozen.table import TERMS, GrowingTable
from forcebench.kernels.matmul import matmul
from forcebench.kernels.neighbour_sum import Edges, NeighbourSum
from forcebench.kernels.neighbour_sum_source import Plan, Term
from forcebench.verify.copies import converted, copied

# From modules, distances and their kinds: (distances, paths, channels) for each source.
Radial = Callable[[Any, Tensor, Tensor], Sequence[Tensor]]


class FrozenConvolution:
    """As `NeighbourSum`, with `radial(modules, distances, kinds)` for the weights.

    `kinds` is (species, species), and numbers the functions of a receiver and a sender.
    """

    def __init__(
        self,
        terms: list[Term],
        channels: list[int],
        radial: Radial,
        modules: nn.Module,
        kinds: Tensor,
        cutoff: float,
        dtype: torch.dtype,
    ) -> None:
        harmonics = max(term.harmonic + term.coupling.shape[1] for term in terms)
        self._plan = Plan(terms, channels, harmonics, TERMS[dtype], dtype.itemsize)
        self._radial, self._modules, self._kinds = radial, modules, kinds
        self._sum, wide = NeighbourSum(self._plan), converted(copied(modules), torch.float64)
        width = sum(channels[term.source] for term in terms)
        self._table = GrowingTable(lambda *x: radial(wide, *x), kinds, cutoff, width, dtype)

    def __call__(
        self, x: Tensor, harmonics: Tensor, distances: Tensor, block: Block
    ) -> list[Tensor]:
        harmonics, table = harmonics[:, : self._plan.harmonics], None
        if len(distances) and distances.detach().min() >= self._table.span[0]:
            table = self._table.covering(*block.present, self._sum.lanes)
        if table is None:
            return self._exactly(x, harmonics, distances, block)
        edges = Edges(block.starts, block.senders, block.species, block.source_species)
        return self._sum(x, harmonics, distances, edges, table)

    def _exactly(
        self, x: Tensor, harmonics: Tensor, distances: Tensor, block: Block
    ) -> list[Tensor]:
        plan, atoms, receivers = self._plan, len(block.species), block.receivers
        if not len(distances):
            return [x.new_zeros(atoms, *shape) for shape in plan.targets]
        kinds = self._kinds[block.species[receivers], block.source_species[block.senders]]
        weights = self._radial(self._modules, distances, kinds)
        parts = x.split([components * channels for components, channels in plan.sources], 1)
        sums = [
            iter(kernel(part.unflatten(1, shape), harmonics, w, block.senders, receivers, atoms))
            for kernel, part, shape, w in zip(
                self._exact, parts, plan.sources, weights, strict=True
            )
        ]
        by_target: list[list[Tensor]] = [[] for _ in plan.targets]
        for term in plan.terms:
            by_target[term.target].append(next(sums[term.source]))
        return [torch.cat(each, 2) for each in by_target]

    @cached_property
    def _exact(self) -> list[Callable[..., list[Tensor]]]:
        from ..equivariant.convolution import PathsOfBlock  # which imports MACE
        from ..equivariant.paths import Path

        def path(place: int, term: Term) -> Path:
            harmonics = slice(term.harmonic, term.harmonic + term.coupling.shape[1])
            return Path(term.source, place, harmonics, 1, term.coupling)

        by_source = map(self._plan.terms_of, range(len(self._plan.channels)))
        paths = ([path(*pair) for pair in enumerate(terms)] for terms in by_source)
        return [PathsOfBlock(each, self._plan.harmonics).native for each in paths]


def one_kind(species: int) -> Tensor:
    return torch.zeros(species, species, dtype=torch.int64, device="cpu")


def times(x: Tensor, matrix: Tensor) -> Tensor:
    """`x @ matrix` over the last axis, by the product that is tuned for small weights."""
    return matmul(x.flatten(0, -2), matrix, None).unflatten(0, x.shape[:-1])


def times_own(x: Tensor, matrices: Tensor, block: Block) -> Tensor:
    """Each atom's rows times the matrix of its species."""
    order, counts = block.by_species
    if len(counts) == 1:
        return times(x, matrices[next(iter(counts))])
    parts = zip(x.index_select(0, order).split([*counts.values()]), counts, strict=True)
    products = torch.cat([times(part, matrices[species]) for part, species in parts])
    return products.index_select(0, order.argsort())
