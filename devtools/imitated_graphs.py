"""CUDA graphs as far as a CPU can imitate them: a replay repeats the ops, on the same tensors.

Like a real capture, it refuses whatever waits for the device or copies from the host.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from forcebench.accelerating import replaying
from forcebench.kernels import cpu, gpu, groups
from forcebench.preparing import capture, replay

aten = torch.ops.aten
_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# On a CPU these make no op, or one that does not show where its numbers come from.
_TO_THE_HOST = {Tensor.tolist, Tensor.numpy, Tensor.cpu, Tensor.__array__}
_FROM_THE_HOST = {Tensor.new_tensor, torch.tensor, torch.as_tensor}


def _refuse(what: object) -> None:
    raise RuntimeError(f"operation not permitted when stream is capturing: {what}")


def _waits(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if func.overloadpacket in _INDEXING:
        return any(x is not None and x.dtype == torch.bool for x in args[1])
    if func.overloadpacket is aten.lift_fresh:
        return bool(args[0].ndim)  # a list as an index, for one
    if func.overloadpacket is aten.repeat_interleave and kwargs.get("output_size") is not None:
        return False
    return func.overloadpacket is aten._linalg_check_errors or bool(_NEEDS_VALUES & {*func.tags})


class _NoTransfers(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        placed = func is Tensor.new_tensor or kwargs.get("device") is not None
        is_new = func in _FROM_THE_HOST and placed and not isinstance(args[-1], Tensor)
        if is_new or func in _TO_THE_HOST:
            _refuse(func.__name__)
        return func(*args, **kwargs)


class Graph(TorchDispatchMode):
    replays = launches = 0

    def __init__(self) -> None:
        super().__init__()
        self.ops: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _waits(func, args, kwargs := kwargs or {}):
            _refuse(func)
        self.ops.append((func, args, kwargs, result := func(*args, **kwargs)))
        return result

    @torch.no_grad()
    def replay(self) -> None:
        Graph.replays += 1
        for func, args, kwargs, result in self.ops:
            results = zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True)
            for old, new in results:
                if isinstance(old, Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


class Pool:
    device, holder = torch.device("cpu"), None

    @contextmanager
    def capture(self) -> Iterator[Graph]:
        with _NoTransfers(), Graph() as graph:
            yield graph


def imitate(monkeypatch: Any) -> None:
    """Until `monkeypatch` is undone, models take a GPU's paths, on the CPU's kernels."""

    def launch(program: Any, items: int, channels: int, *tensors: list[Tensor]) -> None:
        inputs, indices, outputs = tensors
        Graph.launches += 1
        indices = indices[: len(program.index_widths)]
        cpu.launch(program, items, channels, inputs, indices, outputs)

    for module in (capture, replay):
        monkeypatch.setattr(module, "GraphPool", Pool)
    monkeypatch.setattr(torch.cuda, "get_rng_state", torch.get_rng_state)
    monkeypatch.setattr(torch.cuda, "set_rng_state", torch.set_rng_state)
    monkeypatch.setattr(replay, "_require_cuda", lambda device: None)
    monkeypatch.setattr(replaying, "_is_wanted", lambda positions: True)
    monkeypatch.setattr(gpu, "serves", lambda tensor: True)
    monkeypatch.setattr(gpu, "launch", launch)
    monkeypatch.setattr(groups, "is_traced", lambda: False)  # as in a real capture
