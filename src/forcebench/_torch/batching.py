"""Backward passes under `vmap` and `is_grads_batched`, for code that takes only plain tensors.

torch has no fallback for an op on lists of tensors:
github.com/pytorch/pytorch/blob/v2.13.0/aten/src/ATen/LegacyBatchedFallback.cpp
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from forcebench._torch import private_names

with private_names():
    from torch._C import _functorch
    from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter

Backward = Callable[..., tuple[Tensor | None, ...]]


def one_cotangent_at_a_time(backward: Backward) -> Backward:
    """For `Function.backward`. It may then run several times on one `ctx`."""

    @wraps(backward)
    def looping(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        top = _functorch.peek_interpreter_stack()
        if top is not None and top.key() == _functorch.TransformType.Vmap:
            return _under_vmap(looping, ctx, cotangents)
        if any(x is not None and _functorch.is_legacy_batchedtensor(x) for x in cotangents):
            return _under_legacy_vmap(backward, ctx, cotangents)
        return backward(ctx, *cotangents)

    return looping


def without_dynamo(call: Callable[..., Any]) -> Callable[..., Any]:
    """Inside `torch.compile` it runs as it is, and so does every backward pass of our kernels.

    A compiled model that takes forces would otherwise have Dynamo trace those, and fail.
    """
    with private_names():
        from torch._dynamo.eval_frame import (  # type: ignore[attr-defined]
            FrameAction,
            FrameExecStrategy,
            set_code_exec_strategy,
        )

    skipped = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
    set_code_exec_strategy(one_cotangent_at_a_time(call).__code__, skipped)
    return torch.compiler.disable(call)


def _under_vmap(backward: Backward, ctx: Any, cotangents: Any) -> tuple[Tensor | None, ...]:
    vmap: Any = retrieve_current_functorch_interpreter()
    level, size = vmap.level(), vmap.batch_size()
    rows = [x if x is None else _functorch._remove_batch_dim(x, level, size, 0) for x in cotangents]
    with vmap.lower():
        stacked = _stacked(backward, ctx, rows, size)
    return tuple(x if x is None else _functorch._add_batch_dim(x, 0, level) for x in stacked)


def _under_legacy_vmap(backward: Backward, ctx: Any, cotangents: Any) -> tuple[Tensor | None, ...]:
    level = torch._C._vmapmode_increment_nesting() - 1
    torch._C._vmapmode_decrement_nesting()
    level = max(level, 1)  # a GPU's backward pass runs on a thread that does not know it
    batched = next(x for x in cotangents if x is not None and _functorch.is_legacy_batchedtensor(x))
    size = len(torch._remove_batch_dim(batched, level, 1, 0))
    rows = [x if x is None else torch._remove_batch_dim(x, level, size, 0) for x in cotangents]
    stacked = _stacked(backward, ctx, rows, size)
    return tuple(x if x is None else torch._add_batch_dim(x, 0, level) for x in stacked)


def _stacked(backward: Backward, ctx: Any, rows: list[Any], size: int) -> list[Tensor | None]:
    ctx.repeated = True
    each = [backward(ctx, *(x if x is None else x[n] for x in rows)) for n in range(size)]
    return [None if x[0] is None else torch.stack(x) for x in zip(*each, strict=True)]
