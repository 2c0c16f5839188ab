"""Layers whose second derivative in PyTorch reads sizes as numbers, written out for the trace.

As they are, each new number of atoms or edges would need a graph of its own.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def _normalised(
    axes: list[int],
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    own_statistics: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    channels = [-1] + [1] * (x.ndim - 2)
    if own_statistics:
        mean = x.mean(axes, keepdim=True)
        variance = (x - mean).square().mean(axes, keepdim=True)
        if running_mean is not None and running_var is not None:
            with torch.no_grad():
                running_mean.lerp_(mean.mean(0).flatten(), momentum)
                running_var.lerp_(x.var(axes, keepdim=True).mean(0).flatten(), momentum)
    else:
        assert running_mean is not None and running_var is not None
        mean, variance = running_mean.view(channels), running_var.view(channels)
    x = (x - mean) * (variance + eps).rsqrt()
    x = x if weight is None else x * weight.view(channels)
    return x if bias is None else x + bias.view(channels)


def _batch_norm(x: Tensor, mean: Any, var: Any, *, training: bool, **rest: Any) -> Tensor:
    return _normalised([0, *range(2, x.ndim)], x, mean, var, own_statistics=training, **rest)


def _instance_norm(x: Tensor, *, use_input_stats: bool, **rest: Any) -> Tensor:
    return _normalised([*range(2, x.ndim)], x, own_statistics=use_input_stats, **rest)


def _glu(x: Tensor, dim: int) -> Tensor:
    values, gates = x.chunk(2, dim)
    return values * gates.sigmoid()


_PLAIN: dict[Any, Any] = {
    functional.batch_norm: _batch_norm,
    functional.instance_norm: _instance_norm,
    functional.glu: _glu,
}


class PlainLayers(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _PLAIN.get(func, func)(*args, **(kwargs or {}))
