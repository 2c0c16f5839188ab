"""Registers a native op with `torch.library`, under an `autograd.Function` of our own.

`torch.library.custom_op` would do the same in fewer lines, but its wrappers cost more time per call
than many of our kernels take. So does the dispatcher, which an ordinary call goes around.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from forcebench._torch.dispatch import is_transformed, needs_dispatcher
from forcebench.errors import Unsupported

_LIBRARY = torch.library.Library("forcebench", "DEF")
BODIES: dict[Any, Callable[..., Any]] = {}  # by op, for devtools to follow on fake tensors


def register(
    schema: str,
    execute: Callable[..., Any],
    shapes_only: Callable[..., Any],
    with_autograd: Callable[..., Any],
) -> Any:
    def differentiable(*arguments: Any) -> Any:
        # Forward mode through an op that has only a backward can give zeros without a word.
        if is_transformed():
            raise Unsupported("native kernels work under autograd, not forward mode or torch.func")
        return with_autograd(*arguments)

    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, execute, "CPU")
    _LIBRARY.impl(name, execute, "CUDA")
    _LIBRARY.impl(name, differentiable, "Autograd")
    torch.library.register_fake(f"forcebench::{name}", shapes_only, lib=_LIBRARY)
    BODIES[operation := getattr(torch.ops.forcebench, name).default] = execute

    def call(*arguments: Any) -> Any:
        lists = (x if type(x) in (list, tuple) else (x,) for x in arguments)
        tensors = [x for each in lists for x in each if isinstance(x, Tensor)]
        if needs_dispatcher(tensors):
            return operation(*arguments)
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            return with_autograd(*arguments)
        return execute(*arguments)

    return call


def real_bytes(dtype: torch.dtype) -> int:
    if dtype not in (torch.float32, torch.float64):
        raise Unsupported(f"native kernels take float32 or float64, not {dtype}")
    return dtype.itemsize
