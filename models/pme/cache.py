"""Keeps the k-space kernel from one call to the next, where that cannot change a derivative."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from forcebench._torch.dispatch import is_recorded, is_transformed


class CellCache:
    """Holds one result of a function of the cell, and never with a graph.

    It is passed over whenever anything could follow the result back to the cell: a kept graph
    leads to an earlier call's cell, and a kept value to none.
    """

    def __init__(self) -> None:
        self._kept: tuple[Hashable, Tensor, Tensor] | None = None

    def __call__(self, compute: Callable[[], Tensor], cell: Tensor, settings: Hashable) -> Tensor:
        """`settings` is all else that `compute` depends on."""
        if _is_followed(cell):
            return compute()
        key, kept = (settings, cell.dtype, cell.device), self._kept
        if kept is None or kept[0] != key or not torch.equal(kept[1], cell):
            kept = self._kept = key, cell.clone(), compute()
        return kept[2]


def _is_followed(cell: Tensor) -> bool:
    """By autograd in either mode, by `torch.func`, by a tracer or by a CUDA graph."""
    return is_recorded(cell) or cell.requires_grad or is_transformed()
