"""Work beside the user's run that leaves no trace in it, on this thread or on another.

`fork_rng` rewinds the generator of the whole process, so that other threads draw numbers twice. A
dispatch mode belongs to its thread, and sees the ops of TorchScript and of compiled graphs too.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from forcebench._torch import private_names
from forcebench._torch.patching import patched
from forcebench.errors import Unsupported

with private_names():
    # Entering a mode by `with` also sets flags that all threads read:
    # github.com/pytorch/pytorch/blob/v2.13.0/torch/utils/_python_dispatch.py
    from torch.utils._python_dispatch import (
        TorchDispatchMode,
        _get_current_dispatch_mode_stack,
        _pop_mode,
        _push_mode,
    )
    from torch.utils._python_dispatch import _disable_current_modes as without_modes

    _saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
    _backward_pass, _mode_of = torch._C._current_graph_task_id, torch._C._get_dispatch_mode
    _FAKE = torch._C._TorchDispatchModeKey.FAKE


@contextmanager
def isolated(seed: int = 0) -> Iterator[Callable[[], bool]]:
    """Random numbers come from generators of its own, and a collective raises `Unsupported`.

    It yields a function that tells whether a random number has been drawn.
    """
    _push_mode(mode := _Isolation(seed))
    try:
        with outside_checkpoint():
            yield lambda: bool(mode._generator.cache_info().currsize)
    finally:
        _pop_mode()


def isolated_backward() -> Any:
    """Inside `isolated`, which costs Python for each op, and there catches only collectives."""
    has_ranks = torch.distributed.is_available() and torch.distributed.is_initialized()
    return nullcontext() if has_ranks else without_modes()


def outside_checkpoint() -> Any:
    """A `checkpoint` around it does not count the tensors that are saved inside."""
    own_tensors = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x)
    return own_tensors if _saved_tensor_hooks(False) else nullcontext()


@contextmanager
def never_rewound() -> Iterator[None]:
    """torch's compilers put the generators back when they end, though they have drawn nothing:

    `preserve_rng_state` in github.com/pytorch/pytorch/blob/v2.13.0/torch/_dynamo/utils.py
    """
    with ExitStack() as patches:
        for owner in (torch, torch.random, torch.cuda):
            patches.enter_context(patched(owner, "set_rng_state", lambda *_, **__: None))
        yield


def is_only_isolated() -> bool:
    """Whether every dispatch mode is that of `isolated`, under which code runs as usual."""
    return all(isinstance(mode, _Isolation) for mode in _get_current_dispatch_mode_stack())


def is_in_backward() -> bool:
    return _backward_pass() != -1


class _Isolation(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = cache(lambda device: torch.Generator(device).manual_seed(seed))

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or Dynamo gives up, for good, on each function that it first meets in here

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would take seconds to import

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "c10d" in func.namespace:
            raise Unsupported("its forward waits for other ranks, so one rank cannot check it")
        with torch._C.DisableTorchFunction():
            # A checkpoint draws again in the backward pass, and restores the generator itself.
            if _is_random(func) and not (is_in_backward() or _mode_of(_FAKE)):
                names = (each.name for each in func._schema.arguments)
                return self._drawn(func, dict(zip(names, args, strict=False)) | (kwargs or {}))
            return func(*args, **(kwargs or {}))

    def _drawn(self, func: Any, given: dict[str, Any]) -> Any:
        like = next((x for x in given.values() if isinstance(x, Tensor)), torch.empty(0))
        device = torch.device(given.get("device") or like.device)
        if given.get("generator") or device.type == "meta":
            return func(**given)
        generator = self._generator(device)
        if overload := _with_generator(func):
            return overload(**given | {"generator": generator})
        if func is torch.ops.aten.native_dropout.default and given["train"] is not False:
            kept = torch.empty_like(like).bernoulli_(share := 1 - given["p"], generator=generator)
            return like * kept * (1 / share if share else 0), kept.bool()
        if given.get("dropout_p") or given.get("dropout"):
            raise Unsupported(f"the dropout of {func} takes no generator, so it cannot be checked")
        return func(**given)


@cache
def _is_random(func: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())


@cache
def _with_generator(func: Any) -> Any:
    def arguments(overload: Any) -> dict[str, str]:
        return {each.name: str(each.type) for each in overload._schema.arguments}

    wanted, packet = arguments(func) | {"generator": "Optional[Generator]"}, func.overloadpacket
    overloads = (getattr(packet, name) for name in packet.overloads())
    return next((each for each in overloads if arguments(each) == wanted), None)
