"""A module's own tables. torch's one public way to stand in for a tensor, `functional_call`,
writes to the module: github.com/pytorch/pytorch/pull/61447
"""

from typing import Any

from torch import nn

from forcebench._torch import private_names

with private_names():
    from torch.jit._fuser import optimized_execution
    from torch.nn.utils.stateless import _reparametrize_module as reparametrized


def share_state(module: nn.Module, owner: nn.Module) -> None:
    """The owner's tables, not copies: parameter names and `state_dict` stay the owner's."""
    for table in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
        vars(module)[table] = vars(owner)[table]


def with_same_parameters(module: nn.Module) -> nn.Module:
    """A tree whose submodules can be replaced without changing the model."""
    twin: Any = object.__new__(type(module))
    twin.__dict__ = dict(vars(module))
    twin._modules = {name: with_same_parameters(child) for name, child in module.named_children()}
    return twin


def unregister_aliases(model: nn.Module) -> None:
    """Keep a submodule that has two names as a plain attribute under the second.

    `torch.func.functional_call` would swap its tensors twice, and leave the stand-ins behind.
    """
    seen: set[nn.Module | None] = set()
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in seen:
                parent.__dict__[name] = parent._modules.pop(name)
            seen.add(child)


def twin_of(module: nn.Module, state: dict[str, Any], prefix: str = "") -> nn.Module:
    twin: Any = object.__new__(type(module))
    twin.__dict__ = dict(vars(module))
    for table in ("_parameters", "_buffers"):
        vars(twin)[table] = {k: state.get(prefix + k, x) for k, x in vars(module)[table].items()}
    twin._modules = {
        k: x and twin_of(x, state, f"{prefix}{k}.")
        if not isinstance(x, nn.Module)
        else twin_of(x, state, f"{prefix}{k}.")
        for k, x in module._modules.items()
    }
    return twin
