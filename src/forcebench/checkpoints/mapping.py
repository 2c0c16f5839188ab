"""Upstream's tensors into our model, and back.

Each family writes down only the way in. That map selects, reorders and scales, so its transpose
is the way out, and autograd supplies it.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Protocol, cast

import torch
from torch import Tensor, nn

from forcebench._torch.isolation import isolated
from forcebench.errors import InputError
from forcebench.integrations import checkpoint_format
from forcebench.integrations.common.plain import Arrays, PlainCheckpoint, Settings
from forcebench.verify.precision import Widened

Tensors = dict[str, Tensor]


class WeightMap(Protocol):
    MODELS: dict[str, type[nn.Module]]  # our class, by family

    def elements(self, settings: Settings) -> list[int]:
        """The atomic numbers that the checkpoint has weights for."""

    def build(self, checkpoint: PlainCheckpoint, elements: Sequence[int]) -> nn.Module:
        """Our model with the checkpoint's architecture. Refuses what it cannot build."""

    def state(self, settings: Settings, upstream: Tensors, elements: Sequence[int]) -> Tensors:
        """That model's `state_dict`, as an affine function of upstream's."""


def weight_map(family: str) -> WeightMap:
    return cast(WeightMap, import_module(checkpoint_format(family)[1].families[family]))


def to_model(
    checkpoint: PlainCheckpoint,
    elements: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
) -> nn.Module:
    """In `dtype` or the default one. Weights for other elements than these may be left out."""
    family = weight_map(checkpoint.family)
    elements = family.elements(checkpoint.settings) if elements is None else sorted(set(elements))
    with isolated(), Widened():  # its random weights are replaced below
        model = family.build(checkpoint, elements)
    model.to(dtype or torch.get_default_dtype())
    model.load_state_dict(family.state(checkpoint.settings, _tensors(checkpoint), model.elements))  # type: ignore[arg-type]
    return model


def transposed(
    checkpoint: PlainCheckpoint, elements: Sequence[int], native: Mapping[str, Tensor]
) -> Tensors:
    """Turns gradients for our tensors into gradients for upstream's."""
    upstream = {name: x.requires_grad_() for name, x in _tensors(checkpoint).items()}
    with torch.enable_grad():
        state = weight_map(checkpoint.family).state(checkpoint.settings, upstream, elements)
        total = torch.stack([(state[name] * x).sum() for name, x in native.items()]).sum()
    gradients = torch.autograd.grad(total, list(upstream.values()), allow_unused=True)
    return {name: x for name, x in zip(upstream, gradients, strict=True) if x is not None}


def updated_arrays(
    checkpoint: PlainCheckpoint, model: nn.Module, elements: Sequence[int]
) -> Arrays:
    """The arrays that make `checkpoint` equal `model`; what the model left out stays as it was."""
    family, upstream = weight_map(checkpoint.family), _tensors(checkpoint)

    def native(tensors: Tensors) -> Tensors:
        return family.state(checkpoint.settings, tensors, elements)

    old = native(upstream)
    new = {name: x.detach().cpu().double() for name, x in model.state_dict().items()}
    for name in sorted({*old, *new}):
        if name not in old or name not in new or old[name].shape != new[name].shape:
            raise InputError(f"the model did not come from this checkpoint: {name} differs")
        if not new[name].isfinite().all():
            raise InputError(f"the model's {name} holds NaN or infinity")
    # Compared in the model's precision, so that float32 rounds no value that training left alone.
    dtype = next(model.parameters()).dtype
    change = {
        name: torch.where(x.to(dtype) == new[name], 0, new[name] - x) for name, x in old.items()
    }
    ones, zeros = (native({n: torch.full_like(x, k) for n, x in upstream.items()}) for k in (1, 0))
    gains = transposed(checkpoint, elements, {name: ones[name] - zeros[name] for name in old})
    steps = transposed(checkpoint, elements, change)
    moved = {name: upstream[name] + (steps[name] / gains[name]).nan_to_num() for name in steps}
    for name, reached in native(upstream | moved).items():
        if not torch.allclose(reached, old[name] + change[name], rtol=1e-12, atol=1e-12):
            raise InputError(f"the model's {name} has changed in a way the checkpoint cannot hold")
    return {name: x.numpy() for name, x in moved.items() if steps[name].any()}


def _tensors(checkpoint: PlainCheckpoint) -> Tensors:
    return {name: torch.tensor(x, dtype=torch.float64) for name, x in checkpoint.arrays.items()}
