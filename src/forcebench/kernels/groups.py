"""What a schedule needs to know of an index, worked out on its device with no wait for the host.

The results are kept until the next step, or until the index is changed, so all kernels of a step
share them. Both are ops, because compiled code reuses its tensors and shows no such change.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from forcebench._torch.deferring import version_of
from forcebench._torch.dispatch import below_autograd, is_traced
from forcebench.errors import Unsupported
from forcebench.kernels.registry import register

_MOST = 2**31 - 2**20  # of entries or rows, which leaves a kernel room to count past the last
_KEPT = WeakTensorKeyDictionary()
_capture: object = None


def checked(index: Tensor, rows: int) -> Tensor:
    """The index as flat int32. An entry outside the rows stops the device before any is used."""
    return _shared(_CHECKED, index, rows)


def groups(index: Tensor, rows: int) -> list[Tensor]:
    """Of a checked index: its entries sorted, where each came from, and where each row starts.

    The sort is stable, so every sum has one order. The starts end with the number of entries.
    """
    return _shared(_GROUPS, index, rows)


def forget_groups() -> None:
    """Between steps, as a write through `.data` changes an index and not its version."""
    _KEPT.clear()


@contextmanager
def shared_within_capture() -> Iterator[None]:
    """A CUDA graph must hold this work itself, as a replay brings new indices at old addresses.

    In a capture that is not announced here, every kernel repeats the work.
    """
    global _capture
    _capture = object()
    try:
        yield
    finally:
        _capture = None


def _shared(operation: Callable[[Tensor, int], Any], index: Tensor, rows: int) -> Any:
    # A trace has tensors of its own, whose results must not be kept with a real one.
    if (is_traced() and type(index) is Tensor) or index.is_inference():
        return operation(index, rows)
    stream: Hashable = None
    if index.is_cuda and type(index) is Tensor:
        if _capture is None and torch.cuda.is_current_stream_capturing():
            return operation(index, rows)
        stream = torch.cuda.current_stream(index.device)
    state = (version_of(index), stream, _capture)
    if index not in _KEPT or _KEPT[index][0] != state:
        _KEPT[index] = state, {}
    kept, key = _KEPT[index][1], (operation, str(rows))  # a symbol has no hash
    if key not in kept:
        kept[key] = operation(index, rows)
    return kept[key]


def _checked(index: Tensor, rows: int) -> Tensor:
    if max(index.numel(), rows) > _MOST:
        raise Unsupported(f"a GPU kernel takes at most {_MOST:,} items, and as many rows")
    # The gather asserts on every entry, so our own kernels need no assertion and no mask.
    return torch.arange(rows, dtype=torch.int32, device=index.device).gather(0, index.flatten())


def _empty_checked(index: Tensor, rows: int) -> Tensor:
    return index.new_empty(index.numel(), dtype=torch.int32)


def _groups(index: Tensor, rows: int) -> list[Tensor]:
    keys, order = index.sort(stable=True)
    every = torch.arange(rows + 1, dtype=index.dtype, device=index.device)
    return [keys, order, torch.searchsorted(keys, every, out_int32=True)]


def _empty_groups(index: Tensor, rows: int) -> list[Tensor]:
    order = torch.empty_like(index, dtype=torch.int64)
    return [torch.empty_like(index), order, index.new_empty(rows + 1)]


def _without_gradient(name: str) -> Callable[[Tensor, int], Any]:
    def call(index: Tensor, rows: int) -> Any:
        with below_autograd():
            return getattr(torch.ops.forcebench, name).default(index, rows)

    return call


_CHECKED = register(
    "checked(Tensor index, SymInt rows) -> Tensor",
    _checked,
    _empty_checked,
    _without_gradient("checked"),
)
_GROUPS = register(
    "groups(Tensor index, SymInt rows) -> Tensor[]",
    _groups,
    _empty_groups,
    _without_gradient("groups"),
)
