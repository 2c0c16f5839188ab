"""A module's own tables, which have no public names: github.com/pytorch/pytorch/issues/58839"""

from typing import Any

from torch import nn

from forcebench._torch import private_names

with private_names():
    from torch.jit._fuser import optimized_execution
    from torch.nn.modules import module as _base
    from torch.nn.utils.stateless import _reparametrize_module as reparametrized

    _HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
    GLOBAL_HOOKS = [getattr(_base, f"_global{name}") for name in _HOOKS]

# What a call consults, besides the attributes that `forward` names.
TABLES = ("_parameters", "_buffers", "_modules", *_HOOKS)
# Pickling or copying an fx module writes this anew:
# github.com/pytorch/pytorch/blob/v2.13.0/torch/fx/graph_module.py
FX_LINE_NUMBERS = "_lineno_map"


def share_state(module: nn.Module, owner: nn.Module) -> None:
    """The owner's tables, not copies: parameter names and `state_dict` stay the owner's."""
    for table in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
        vars(module)[table] = vars(owner)[table]


def with_same_parameters(module: nn.Module) -> nn.Module:
    """A tree whose submodules can be replaced without changing the model."""
    view: Any = object.__new__(type(module))
    view.__dict__ = dict(vars(module))
    view._modules = {name: with_same_parameters(child) for name, child in module.named_children()}
    return view


def unregister_aliases(model: nn.Module) -> None:
    """Keep a submodule that has two names as a plain attribute under the second.

    `torch.func.functional_call` would swap its tensors twice, and leave the stand-ins behind.
    """
    seen: set[nn.Module | None] = set()
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            # One without tensors stays, or a Sequential would lose its shared activation.
            if child in seen and child is not None and child.state_dict():
                parent.__dict__[name] = parent._modules.pop(name)
            seen.add(child)


def scripted_attributes(module: Any) -> list[str]:
    """Those of a TorchScript module lie in C++, and not in its `__dict__`."""
    described = getattr(module, "_concrete_type", None)
    return ["training", *(described.get_attributes() if described else ())]
