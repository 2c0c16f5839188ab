"""Copies of the user's model, so that it keeps its weights and no cache outlives a call."""

import copy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from forcebench._torch.dispatch import CustomOpDef
from forcebench.core.declared import plain_model
from forcebench.errors import InputError


class Copies:
    def __init__(self, model: nn.Module) -> None:
        if plain_model(model) is not model:
            raise InputError("check the model itself, and name the strategy: check(model, NAME)")
        # A cache that was filled under autograd cannot be copied with its graph.
        held = (value for module in model.modules() for value in _tensors_in(vars(module)))
        detached = {id(value): value.detach().clone() for value in held if not value.is_leaf}
        # An op cannot be copied, and has no state.
        attributes = (value for module in model.modules() for value in vars(module).values())
        self._ops = {id(value): value for value in attributes if isinstance(value, CustomOpDef)}
        try:
            self._original = copy.deepcopy(model, detached | self._ops).cpu()
        except Exception as error:
            raise InputError(
                f"the check needs copy.deepcopy(model), which fails: {error}"
            ) from None
        tensors = chain(model.parameters(), model.buffers())
        dtypes = (tensor.dtype for tensor in tensors if tensor.is_floating_point())
        self.dtype = next(dtypes, torch.get_default_dtype())

    def as_given(self) -> nn.Module:
        """With every tensor in its own dtype, since a model may mix them on purpose."""
        return copy.deepcopy(self._original, dict(self._ops))

    def new(self, dtype: torch.dtype = torch.float64) -> nn.Module:
        model = self.as_given().to(dtype)
        # `to` passes over tensors that are plain attributes.
        for module in model.modules():
            for name, value in vars(module).items():
                if isinstance(value, Tensor) and value.is_floating_point():
                    vars(module)[name] = value.to(dtype)
        return model


class Widened(TorchFunctionMode):
    """Code that names float32 gets float64 instead, so that a float64 copy of its model runs."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def wide(x: Any) -> Any:
            return torch.float64 if x is torch.float32 else x

        options = {name: wide(x) for name, x in (kwargs or {}).items()}
        return (Tensor.double if func is Tensor.float else func)(*map(wide, args), **options)


def _tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []
