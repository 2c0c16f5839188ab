"""Standing in for a module's call, in the slot that `Module.compile` uses.

Pickles and copies leave that slot out, and TorchScript reads the class's `forward`, so all of them
get the plain module: github.com/pytorch/pytorch/pull/97565
"""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn.modules import module as modules

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def divert_calls(owner: nn.Module | type[nn.Module], call: Callable[..., Any]) -> None:
    """On a class, `call` is a method, and serves each instance that has none of its own."""
    owner._compiled_call_impl = call


def plain_call(module: nn.Module) -> Callable[..., Any]:
    return module._call_impl


def has_hooks(module: nn.Module) -> bool:
    return any(getattr(module, table) for table in _HOOKS)


def has_global_hooks() -> bool:
    return any(getattr(modules, f"_global{table}") for table in _HOOKS)
