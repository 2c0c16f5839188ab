"""Standing in for a module's call, in the slot that `Module.compile` uses.

Pickles and copies leave that slot out, and TorchScript reads the class's `forward`, so all of them
get the plain module: github.com/pytorch/pytorch/pull/97565
"""

from collections.abc import Callable
from typing import Any

from torch import nn

from forcebench._torch.modules import GLOBAL_HOOKS, TABLES

CALL_SLOT = "_compiled_call_impl"


def divert_calls(owner: nn.Module | type[nn.Module], call: Callable[..., Any] | None) -> None:
    """On a class, `call` is a method, and serves each instance that has none of its own."""
    owner._compiled_call_impl = call
    if isinstance(owner, nn.Module):  # or TorchScript would try to give the call a type
        key = "__jit_ignored_attributes__"
        vars(owner)[key] = sorted({*getattr(owner, key, ()), key, CALL_SLOT})


def plain_call(module: nn.Module) -> Callable[..., Any]:
    return module._call_impl


def has_hooks(module: nn.Module) -> bool:
    """On the module, on any below it, or on all modules."""
    tables = [name for name in TABLES if name.endswith("hooks")]
    return any(GLOBAL_HOOKS) or any(getattr(x, name) for x in module.modules() for name in tables)
