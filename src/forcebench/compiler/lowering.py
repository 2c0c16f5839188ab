"""Rewrites of PyTorch's operations into the few that small runtimes have.

Sums into rows become `scatter_add`. PopTorch has no `index_add` and ignores `index_put`'s
`accumulate`; ONNX Runtime has given that op wrong sums on large inputs.
"""

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from forcebench._torch.tracing import UNSAFE_INDEX_PUT, core_aten_decompositions, get_decompositions

aten = torch.ops.aten


def decompositions() -> dict[Any, Any]:
    table = dict(core_aten_decompositions())
    # PopTorch's layer norm gives no mean or rstd, which the derivative needs.
    norms = [aten.native_layer_norm, aten.native_layer_norm_backward, aten.linalg_vector_norm]
    table |= get_decompositions(norms)
    table |= {
        aten.index_add.default: _index_add,
        aten.index_put.default: _index_put,
        UNSAFE_INDEX_PUT: _index_put,
        aten.slice_backward.default: _slice_backward,
        aten.select_backward.default: _select_backward,
        aten.scalar_tensor.default: _scalar_tensor,
        aten.alias.default: _same,
        aten.detach.default: _same,
    }
    return table


def drop_unread(module: GraphModule, leading: int) -> list[int]:
    """Removes the `leading` inputs that no op reads, and gives the places of those that stay.

    A model may keep an empty buffer, which PopTorch refuses even if nothing reads it.
    """
    inputs = module.graph.find_nodes(op="placeholder")[:leading]
    kept = [place for place, node in enumerate(inputs) if node.users]
    for node in inputs:
        if not node.users:
            module.graph.erase_node(node)
    module.recompile()
    return kept


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    dim %= x.ndim
    spread = index.long().view([-1 if axis == dim else 1 for axis in range(x.ndim)])
    return x.scatter_add(dim, spread.expand(source.shape), source if alpha == 1 else source * alpha)


def _index_put(x: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False) -> Any:
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    side_by_side = axes == list(range(axes[0], axes[-1] + 1))
    if not accumulate or not side_by_side or any(indices[a].dtype == torch.bool for a in axes):
        return NotImplemented
    flat: Any = 0
    for axis in axes:
        size, index = x.shape[axis], indices[axis]
        flat = flat * size + torch.where(index < 0, index + size, index)
    before, after = x.shape[: axes[0]], x.shape[axes[-1] + 1 :]
    rows = values.expand(*before, *flat.shape, *after).reshape(*before, prod(flat.shape), *after)
    sums = _index_add(x.flatten(axes[0], axes[-1]), axes[0], flat.flatten(), rows)
    return sums.view(x.shape)


def _slice_backward(x: Tensor, sizes: list[int], dim: int, start: int, end: int, step: int) -> Any:
    dim %= len(sizes)
    start = start + sizes[dim] if start < 0 else start
    if step != 1:
        places = start + step * torch.arange(x.shape[dim], device=x.device)
        return _index_add(x.new_zeros(sizes), dim, places, x)
    widths = [0, 0] * (len(sizes) - 1 - dim) + [start, sizes[dim] - start - x.shape[dim]]
    return aten.constant_pad_nd(x, widths)


def _select_backward(x: Tensor, sizes: list[int], dim: int, index: int) -> Tensor:
    return _slice_backward(x.unsqueeze(dim), sizes, dim, index, index + 1, 1)


def _scalar_tensor(value: float, dtype: Any = None, **options: Any) -> Tensor:
    return torch.full(
        [], value, dtype=dtype or torch.get_default_dtype(), device=options.get("device")
    )


def _same(x: Tensor) -> Tensor:
    return x.view(x.shape)
