"""What a model says about itself."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.errors import InputError


def cutoff_of(model: Any) -> float:
    if not hasattr(model, "cutoff"):
        raise InputError(f"{type(model).__name__} needs a `cutoff` attribute, in Å")
    return float(model.cutoff)


def declared_elements(model: nn.Module) -> list[int]:
    """The atomic numbers in `model.elements`; none if that is missing or means something else."""
    try:
        return [int(number) for number in getattr(model, "elements", ())]
    except (TypeError, ValueError):
        return []


def first_tensor(model: nn.Module) -> Tensor:
    """The first in floating point, whose dtype and device a batch must have."""
    tensors = chain(model.parameters(), model.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: value for name, value in model.named_parameters() if value.requires_grad}
