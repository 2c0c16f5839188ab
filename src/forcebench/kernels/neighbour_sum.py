"""A convolution with frozen, tabulated weights, and its one derivative, on a CPU.

A program visits each edge once, with all its channels. Here the edges are sorted by receiver, and
one vector of channels at a time passes over a run of atoms. An atom's sums then stay in registers,
and that vector's part of the table stays in the nearest cache.
"""

import ctypes
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from forcebench.kernels.build import build
from forcebench.kernels.neighbour_sum_source import Plan, generate

_EDGES_PER_THREAD = 256


class Table(NamedTuple):
    powers: list[Tensor]  # for each source: (vectors of channels, pieces, paths, terms, lanes)
    borders: Tensor  # (pieces, 2) in float64, rising within each kind
    firsts: Tensor  # (kinds + 1,): each kind's first piece
    slots: Tensor  # (species, species): the kind of a receiver and a sender


class Edges(NamedTuple):
    """All int64, and trusted."""

    starts: Tensor  # (atoms + 1,): each atom's first edge
    senders: Tensor
    species: Tensor
    sender_species: Tensor


class NeighbourSum:
    """Each atom's sum of table(distance) * (sender's features (x) harmonics), path by path.

    A row of features holds each source in turn, as (components, channels). Each target is
    (atoms, components, the channels of its paths in turn).
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @cached_property
    def _library(self) -> Any:
        library = build(generate(self.plan))
        library.run.argtypes = [ctypes.c_void_p] * 2
        library.scratch_size.argtypes = [ctypes.c_void_p]
        library.scratch_size.restype = ctypes.c_int64
        return library

    @cached_property
    def lanes(self) -> int:
        return self._library.lanes()

    def __call__(
        self, x: Tensor, harmonics: Tensor, distances: Tensor, edges: Edges, table: Table
    ) -> list[Tensor]:
        count, plan = len(edges.senders), self.plan
        shapes = (len(edges.sender_species), plan.width), (count, plan.harmonics), (count,)
        for given, shape in zip((x, harmonics, distances), shapes, strict=True):
            assert given.shape == shape and given.dtype.itemsize == plan.real_bytes
        inputs = (each.contiguous() for each in (x, harmonics, distances))
        return list(_Sum.apply(self, edges, table, *inputs))

    def launch(
        self,
        edges: Edges,
        table: Table,
        inputs: Sequence[Tensor],
        targets: Sequence[Tensor],
        gradients: Sequence[Tensor | None] = (None, None, None),
    ) -> None:
        """Writes the targets or, given their adjoints, the gradients of the inputs."""
        threads = max(1, min(torch.get_num_threads(), len(edges.senders) // _EDGES_PER_THREAD))
        most = int(edges.starts.diff().max())
        counts = len(edges.species), len(inputs[0]), len(table.borders), len(table.slots)
        sizes = (ctypes.c_int64 * 6)(threads, most, *counts)
        scratch = inputs[0].new_empty(self._library.scratch_size(sizes))
        tensors = (scratch, *edges, *table[1:], *inputs, *gradients, *table.powers, *targets)
        pointers = [x if x is None else x.data_ptr() for x in tensors]
        self._library.run(sizes, (ctypes.c_void_p * len(pointers))(*pointers))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, kernel: NeighbourSum, edges: Edges, table: Table, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.kernel, ctx.edges, ctx.table = kernel, edges, table
        ctx.save_for_backward(*inputs)
        targets = [inputs[0].new_empty(len(edges.species), *x) for x in kernel.plan.targets]
        kernel.launch(edges, table, inputs, targets)
        return tuple(targets)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *adjoints: Tensor) -> tuple[Tensor | None, ...]:
        x, *geometry = inputs = ctx.saved_tensors
        of_x = torch.empty_like(x) if ctx.needs_input_grad[3] else None
        gradients = [of_x, *map(torch.empty_like, geometry)]
        targets = [each.contiguous() for each in adjoints]
        ctx.kernel.launch(ctx.edges, ctx.table, inputs, targets, gradients)
        return None, None, None, *gradients
