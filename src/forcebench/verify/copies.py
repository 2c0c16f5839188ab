"""Copies of the user's model, so that it keeps its weights and no cache outlives a call."""

import copy
from dataclasses import is_dataclass
from itertools import chain

import torch
from torch import Tensor, nn

from forcebench._torch.dispatch import CustomOpDef
from forcebench.core.declared import plain_model
from forcebench.errors import InputError


class Copies:
    def __init__(self, model: nn.Module) -> None:
        if plain_model(model) is not model:
            raise InputError("check the model itself, and name the strategy: check(model, NAME)")
        self._original = copied(model).cpu()
        tensors = chain(model.parameters(), model.buffers())
        dtypes = (tensor.dtype for tensor in tensors if tensor.is_floating_point())
        self.dtype = next(dtypes, torch.get_default_dtype())

    def as_given(self) -> nn.Module:
        """With every tensor in its own dtype, since a model may mix them on purpose."""
        return copied(self._original)

    def new(self, dtype: torch.dtype = torch.float64) -> nn.Module:
        return converted(self.as_given(), dtype)


def copied(model: nn.Module) -> nn.Module:
    # A cache that was filled under autograd cannot be copied with its graph.
    held = (value for module in model.modules() for value in _tensors_in(vars(module)))
    detached = {id(value): value.detach().clone() for value in held if not value.is_leaf}
    # An op cannot be copied, and has no state.
    attributes = (value for module in model.modules() for value in vars(module).values())
    ops = {id(value): value for value in attributes if isinstance(value, CustomOpDef)}
    try:
        return copy.deepcopy(model, detached | ops)
    except Exception as error:
        raise InputError(f"the check needs copy.deepcopy(model), which fails: {error}") from None


def converted(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    """In place. `to` passes over tensors that are plain attributes."""
    for module in model.to(dtype).modules():
        for name, value in vars(module).items():
            if isinstance(value, Tensor) and value.is_floating_point():
                vars(module)[name] = value.to(dtype)
    return model


def _tensors_in(value: object) -> list[Tensor]:
    if is_dataclass(value):
        value = getattr(value, "__dict__", {})
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []
