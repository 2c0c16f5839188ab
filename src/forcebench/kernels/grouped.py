"""Blocks of rows times their group's matrix, without a copy of the matrix for each block.

With few rows and large matrices the copies would cost as much as the products themselves.
The two ops here are each other's derivatives.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from forcebench._torch.batching import one_cotangent_at_a_time
from forcebench._torch.dispatch import below_autograd, is_awaited
from forcebench.errors import InputError
from forcebench.kernels.registry import register


def _is_interleaved(x: Tensor) -> bool:
    """Whether the blocks are the components of a tensor of (rows, components, channels)."""
    return x.stride(0) < x.stride(1)


def _runs(group: Tensor, *blocks: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
    """Each stretch of blocks with one group, as one matrix of each tensor."""
    if any(x.ndim != 3 or x.shape[:1] != group.shape for x in blocks):
        shapes = [tuple(x.shape) for x in (group, *blocks)]
        raise InputError(f"each block (rows, columns) needs one group, but the shapes are {shapes}")
    if any(map(_is_interleaved, blocks)):  # BLAS reads one such block in place, but not several
        yield from ((which, each) for which, *each in zip(group.tolist(), *blocks, strict=True))
        return
    start = 0
    for which, run in groupby(group.tolist()):
        end = start + len(list(run))
        yield which, [x[start:end].flatten(0, 1) for x in blocks]
        start = end


def _empty_products(x: Tensor, matrices: Tensor, group: Tensor) -> Tensor:
    if _is_interleaved(x):
        return x.new_empty(x.shape[1], x.shape[0], matrices.shape[2]).transpose(0, 1)
    return x.new_empty(*x.shape[:2], matrices.shape[2])


def _products(x: Tensor, matrices: Tensor, group: Tensor) -> Tensor:
    out = _empty_products(x, matrices, group)
    for which, (rows, into) in _runs(group, x, out):
        torch.mm(rows, matrices[which], out=into)
    return out


def _empty_sums(x: Tensor, y: Tensor, group: Tensor, groups: int) -> Tensor:
    return x.new_empty(groups, x.shape[2], y.shape[2])


def _sums(x: Tensor, y: Tensor, group: Tensor, groups: int) -> Tensor:
    out, unwritten = _empty_sums(x, y, group, groups), set(range(groups))
    for which, (left, right) in _runs(group, x, y):
        out[which].addmm_(left.T, right, beta=which not in unwritten)
        unwritten.discard(which)
    for which in unwritten:
        out[which].zero_()
    return out


class _ByGroup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: Tensor, group: Tensor) -> Tensor:
        ctx.save_for_backward(x, matrices, group)
        with below_autograd():
            return by_group(x, matrices, group)

    @staticmethod
    @one_cotangent_at_a_time
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        x, matrices, group = ctx.saved_tensors
        wanted = [is_awaited(node) for node, _ in ctx.next_functions]
        of_x = by_group(cotangent, matrices.mT, group) if wanted[0] else None
        if not wanted[1]:
            return of_x, None, None
        if matrices.is_contiguous():
            return of_x, into_groups(x, cotangent, group, matrices.shape[0]), None
        # Transposed like the matrices, so that it adds to their other gradient without a copy.
        return of_x, into_groups(cotangent, x, group, matrices.shape[0]).mT, None


class _IntoGroups(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, group: Tensor, groups: int) -> Tensor:
        ctx.save_for_backward(x, y, group)
        with below_autograd():
            return into_groups(x, y, group, groups)

    @staticmethod
    @one_cotangent_at_a_time
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        x, y, group = ctx.saved_tensors
        return by_group(y, cotangent.mT, group), by_group(x, cotangent, group), None, None


# x[block] @ matrices[group[block]]
by_group = register(
    "by_group(Tensor x, Tensor matrices, Tensor group) -> Tensor",
    _products,
    _empty_products,
    _ByGroup.apply,
)
# For each group, the sum of x[block].T @ y[block] over its blocks.
into_groups = register(
    "into_groups(Tensor x, Tensor y, Tensor group, SymInt groups) -> Tensor",
    _sums,
    _empty_sums,
    _IntoGroups.apply,
)
