"""Autograd and the dispatcher, as our ops and observers need them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from forcebench._torch import private_names
from forcebench._torch.isolation import is_only_isolated

with private_names():
    # Allocations appear only in the profiler's raw events:
    # github.com/pytorch/pytorch/blob/v2.13.0/torch/profiler/_memory_profiler.py
    from torch._C._profiler import _EventType as EventType

    # What `torch.library.custom_op` returns:
    # github.com/pytorch/pytorch/blob/v2.13.0/torch/_library/custom_ops.py
    from torch._library.custom_ops import CustomOpDef

    # Not yet public: github.com/pytorch/pytorch/issues/65761
    from torch.utils._pytree import tree_leaves

    # Not yet public: github.com/pytorch/pytorch/pull/193607
    copy_each, multiply_each = torch._foreach_copy_, torch._foreach_mul
    zero_each = torch._foreach_zero_
    # In place of `custom_op`, which is slow: github.com/pytorch/pytorch/issues/139500
    below_autograd, OpOverload = torch._C._AutoDispatchBelowAutograd, torch._ops.OpOverload
    _will_execute, _modes = torch._C._will_engine_execute_node, torch._C._len_torch_dispatch_stack
    _in_functorch = torch._C._are_functorch_transforms_active
    _without_functorch = torch._C._DisableFuncTorch
    _keys, _is_profiled = torch._C._dispatch_keys, torch._C._autograd._profiler_enabled
    _ORDINARY_KEYS = reduce(
        or_,
        (
            torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name + device)).raw_repr()
            for name in ("", "Autograd", "Autocast")
            for device in ("CPU", "CUDA")
        ),
        torch._C.DispatchKeySet(torch._C.DispatchKey.ADInplaceOrView).raw_repr(),
    )


def is_awaited(node: Any) -> bool:
    """Whether this backward pass leads through `node`: github.com/pytorch/pytorch/issues/174017"""
    try:
        return node is not None and _will_execute(node)
    except RuntimeError:  # raised for a leaf that autograd.grad was asked for
        return True


def is_transformed() -> bool:
    """By forward mode or `torch.func`, which `autograd.Function.apply` asks in the same way."""
    is_dual = torch.autograd.forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()
    return is_dual or _in_functorch()


def is_traced() -> bool:
    if torch.compiler.is_compiling() or torch._C._get_tracing_state():
        return True
    return bool(_modes()) and not is_only_isolated()


def needs_dispatcher(tensors: Sequence[Tensor]) -> bool:
    """Unless all are ordinary tensors in memory, and nothing traces, transforms or watches ops."""
    if torch.compiler.is_compiling() or _modes() or has_torch_function(tensors):
        return True
    if torch._C._get_tracing_state() or is_transformed() or _is_profiled():
        return True
    keys = 0
    for x in tensors:
        keys |= _keys(x).raw_repr()
    return bool(keys & ~_ORDINARY_KEYS)


def is_recorded(x: Tensor) -> bool:
    """Whether `x` has no values to read, or a trace or a CUDA graph would not repeat the read."""
    return is_traced() or x.is_meta or (x.is_cuda and torch.cuda.is_current_stream_capturing())


@contextmanager
def outside_transforms(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """The plain tensors inside those of `torch.func`. Under `vmap` they have more axes."""
    if not _in_functorch():
        yield list(tensors)
        return
    with _without_functorch():
        yield [torch.func.debug_unwrap(x) for x in tensors]


def values_are_hidden() -> bool:
    """Whether this call is a `make_fx` trace, where no branch or shape may depend on data."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
