"""Changing a model's parameters or buffers for a while, in place, as an optimiser would."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter

import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]

_STEP = 0.02  # relative


def copy_of(model: nn.Module, names: list[str]) -> Weights:
    return {name: attrgetter(name)(model).detach().clone() for name in names}


@torch.no_grad()
def assign(model: nn.Module, weights: Weights) -> None:
    for name, value in weights.items():
        attrgetter(name)(model).copy_(value)


@contextmanager
def using(model: nn.Module, weights: Weights) -> Iterator[None]:
    before = copy_of(model, list(weights))
    try:
        assign(model, weights)
        yield
    finally:
        assign(model, before)


def random_direction(weights: Weights, seed: int) -> Weights:
    """Normal noise, in proportion to each weight, and to its tensor's mean so that zeros move."""
    generator = torch.Generator().manual_seed(seed)
    direction = {}
    for name, value in weights.items():
        size = value.abs() + 0.1 * (value.abs().mean() if value.any() else 1.0)
        noise = torch.randn(value.shape, generator=generator, dtype=torch.float64)
        direction[name] = size * noise.to(value)
    return direction


@torch.no_grad()
def move(weights: Mapping[str, Tensor]) -> None:
    """A little, in place: behind a layer of zeros, every gradient would be zero."""
    floating = {name: x for name, x in weights.items() if x.is_floating_point()}
    for name, direction in random_direction(floating, 0).items():
        floating[name] += _STEP * direction


def stepped(weights: Weights, direction: Weights, step: float) -> Weights:
    return {name: value + step * direction[name] for name, value in weights.items()}
