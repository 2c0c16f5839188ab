"""Matrix products of a kernel's outputs, which keep that kernel's inputs in place of them.

A weight's gradient needs the product's rows, the largest tensors of a model. A cheap kernel writes
them again in less time than the product takes. Cotangents that a kernel wrote are spared likewise.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from forcebench._torch.batching import one_cotangent_at_a_time
from forcebench._torch.dispatch import is_awaited
from forcebench.kernels.matmul import matmul
from forcebench.kernels.op import Origin, origin_of


def products(
    factors: Sequence[Tensor], matrices: Sequence[Tensor], channels: int, bias: Tensor | None = None
) -> list[Tensor]:
    """Each row of (rows, components, any channels) times a matrix. The first gets the `bias`."""
    origin = origin_of(factors) or Origin(tuple(factors), list)
    return list(_Products.apply(origin, channels, *factors, *matrices, bias))


def added(first: Sequence[Tensor], second: Sequence[Tensor]) -> list[Tensor]:
    """In the place of `first`. If both can be made again, so can their sums."""
    one, other = origin_of(first), origin_of(second)
    sums = [x.add_(y) for x, y in zip(first, second, strict=True)]
    if one and other:
        count, remake_one, remake_other = len(one.inputs), one.again, other.again

        def again(inputs: Sequence[Tensor]) -> list[Tensor]:
            return added(remake_one(inputs[:count]), remake_other(inputs[count:]))

        origin = Origin(one.inputs + other.inputs, again)
        for slot, x in enumerate(sums):
            origin.mark(x, slot)
    return sums


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, origin: Origin, channels: int, *tensors: Any) -> tuple[Tensor, ...]:
        ctx.count = count = len(tensors) // 2
        factors, matrices = tensors[:count], tensors[count:-1]
        ctx.again, ctx.channels = origin.again, factors[0].shape[2]
        trains = any(matrix.requires_grad for matrix in matrices)
        ctx.save_for_backward(*matrices, *(origin.inputs if trains else ()))
        ctx.set_materialize_grads(False)
        terms = zip(factors, matrices, [tensors[-1], *[None] * count], strict=False)
        return tuple(matmul(x.flatten(1), w, b).unflatten(1, (-1, channels)) for x, w, b in terms)

    @staticmethod
    @one_cotangent_at_a_time
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        count, saved = ctx.count, ctx.saved_tensors
        wanted = [is_awaited(node) for node, _ in ctx.next_functions]
        seeds = {slot: seed for slot, seed in enumerate(cotangents) if seed is not None}
        gradients: dict[int, Tensor] = {}
        if slots := [slot for slot in seeds if wanted[count + slot]]:
            factors = ctx.again(saved[count:])
            for slot in slots:
                left, right = factors[slot].flatten(1).mT, seeds[slot].flatten(1)
                gradients[count + slot] = matmul(left, right, None)
            del factors, left
        if slots := [slot for slot in seeds if wanted[slot]]:
            found = products([seeds[n] for n in slots], [saved[n].mT for n in slots], ctx.channels)
            gradients |= zip(slots, found, strict=True)
        if 0 in seeds and any(wanted[2 * count :]):
            gradients[2 * count] = seeds[0].sum(0).flatten()
        return None, None, *map(gradients.get, range(2 * count + 1))
