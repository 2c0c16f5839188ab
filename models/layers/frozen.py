"""The convolution of every frozen model: on a table of its radial functions, where one serves."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from forcebench.frozen.layers import Block
from forcebench.frozen.table import TERMS, GrowingTable, is_in_span
from forcebench.kernels.matmul import multiply_into
from forcebench.kernels.neighbour_sum import Edges, NeighbourSum
from forcebench.kernels.neighbour_sum_source import Plan, Term
from forcebench.verify.copies import converted, copied

_EXACT_EDGES = 2**15  # whose weights exist at once, where there is no table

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
        self._radial, self._modules, self._kinds, self._cutoff = radial, modules, kinds, cutoff
        self._sum, wide = NeighbourSum(self._plan), converted(copied(modules), torch.float64)
        width = sum(channels[term.source] for term in terms)
        self._table = GrowingTable(lambda *x: radial(wide, *x), kinds, cutoff, width, dtype)

    def __call__(
        self, x: Tensor, harmonics: Tensor, distances: Tensor, block: Block
    ) -> list[Tensor]:
        harmonics, table = harmonics[:, : self._plan.harmonics], None
        if is_in_span(distances, self._cutoff):
            table = self._table.covering([*block.counts], block.sending, self._sum.lanes)
        if table is None:
            return self._exactly(x, harmonics, distances, block)
        edges = Edges(block.starts, block.senders, block.species, block.source_species)
        return self._sum(x, harmonics, distances, edges, table)

    def _exactly(
        self, x: Tensor, harmonics: Tensor, distances: Tensor, block: Block
    ) -> list[Tensor]:
        atoms, receivers = len(block.species), block.receivers
        totals = [x.new_zeros(atoms, *shape) for shape in self._plan.targets]
        kinds = self._kinds[block.species[receivers], block.source_species[block.senders]]
        of_edges = harmonics, distances, kinds, block.senders, receivers
        for start in range(0, len(distances), _EXACT_EDGES):
            some = (each[start : start + _EXACT_EDGES] for each in of_edges)
            arguments: list[Any] = [x, *some, atoms]
            if len(distances) > _EXACT_EDGES:
                sums = checkpoint(self._on_edges, *arguments, use_reentrant=False)
            else:
                sums = self._on_edges(*arguments)
            totals = list(map(torch.add, totals, sums))
        return totals

    def _on_edges(
        self, x: Tensor, harmonics: Tensor, distances: Tensor, kinds: Tensor, *ends: Tensor | int
    ) -> list[Tensor]:
        plan, weights = self._plan, self._radial(self._modules, distances, kinds)
        parts = x.split([components * channels for components, channels in plan.sources], 1)
        by_source = zip(self._exact, parts, plan.sources, weights, strict=True)
        sums = [
            iter(kernel(part.unflatten(1, shape), harmonics, weight, *ends))
            for kernel, part, shape, weight in by_source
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


class FrozenLinear:
    """`x @ matrix` for (atoms, components, inputs). A third axis gives each species its own."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrices = matrix.contiguous(), matrix.mT.contiguous()

    def __call__(self, x: Tensor, block: Block) -> Tensor:
        return _Product.apply(x, *self.matrices, block.counts)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, matrix: Tensor, transposed: Tensor, counts: dict[int, int]
    ) -> Tensor:
        ctx.transposed, ctx.counts = transposed, counts
        return _product(x, matrix, counts)

    @staticmethod
    def backward(ctx: Any, adjoint: Tensor) -> tuple[Tensor | None, ...]:
        return _product(adjoint, ctx.transposed, ctx.counts), None, None, None


def _product(x: Tensor, matrix: Tensor, counts: dict[int, int]) -> Tensor:
    assert (x.shape[2], x.dtype) == (matrix.shape[-2], matrix.dtype)
    out = x.new_empty(*x.shape[:2], matrix.shape[-1])
    if matrix.ndim == 2:
        multiply_into(out.flatten(0, 1), x.flatten(0, 1), matrix)
        return out
    sizes = [count * x.shape[1] for count in counts.values()]
    for into, part, species in zip(
        *(y.flatten(0, 1).split(sizes) for y in (out, x)), counts, strict=True
    ):
        multiply_into(into, part, matrix[species])
    return out
