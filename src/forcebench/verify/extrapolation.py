"""Slopes of a function known only in float32, each with its own uncertainty."""

from collections.abc import Callable
from functools import cache
from math import nan

import torch
from torch import Tensor

from forcebench.verify import tolerances
from forcebench.verify.comparison import Quantities, largest, worst
from forcebench.verify.verdict import is_resolved

# By quantity: after a step, the function whose slope it is; and the slope claimed, with its scale.
Integrals = Callable[[float], Quantities]
Predictions = dict[str, tuple[Tensor, float]]

_LIMIT = tolerances.FLOAT32_DIFFERENCES


def extrapolated_errors(
    integrals: Integrals, predictions: Predictions
) -> tuple[dict[str, float], set[str]]:
    """The error of each prediction, and the names of those that cannot decide."""
    at = cache(integrals)
    errors, unresolved = {}, set()
    for name, (predicted, scale) in predictions.items():

        def value(step: float, name: str = name) -> Tensor:
            return at(step)[name].cpu().double()

        errors[name], resolved = _error(value, predicted, scale)
        if not resolved:
            unresolved.add(name)
    return errors, unresolved


def _error(value: Callable[[float], Tensor], predicted: Tensor, scale: float) -> tuple[float, bool]:
    """One step that agrees is enough. To disagree, three in a row must agree with each other."""
    slopes: dict[float, Tensor] = {}
    uncertainties: dict[float, float] = {}
    error, uncertainty = nan, nan
    for step in tolerances.FLOAT32_DIFFERENCE_STEPS:
        slopes[step], uncertainties[step] = _slope(value, step)
        size = max(scale, tolerances.NEGLIGIBLE)
        error = largest(slopes[step] - predicted) / size
        if error <= _LIMIT and is_resolved(error, _LIMIT, uncertainties[step] / size):
            return error, True
        spreads = {
            h: worst([uncertainties[h], *(largest(slopes[h] - slopes[k]) for k in (h / 2, 2 * h))])
            for h in slopes
            if {h / 2, 2 * h} <= slopes.keys()
        }
        if spreads:
            surest = min(spreads, key=spreads.__getitem__)
            size = max(size, largest(slopes[surest]))
            error, uncertainty = largest(slopes[surest] - predicted) / size, spreads[surest] / size
            if uncertainty <= _LIMIT < error and is_resolved(error, _LIMIT, uncertainty):
                break
    return error, is_resolved(error, _LIMIT, uncertainty)


def central(value: Callable[[float], Tensor], step: float) -> Tensor:
    return (value(step) - value(-step)) / (2 * step)


def fourth_order(value: Callable[[float], Tensor], step: float) -> Tensor:
    """Richardson's extrapolation of the central differences at a step and its double."""
    return (4 * central(value, step) - central(value, 2 * step)) / 3


def _slope(value: Callable[[float], Tensor], step: float) -> tuple[Tensor, float]:
    """To fourth order, and how far off it may be."""
    here = value(0.0)
    even, even_far = ((value(h) + value(-h) - 2 * here) / (2 * h) for h in (step, 2 * step))
    # The curvature cancels in this, which leaves noise, and any kink between the points.
    irregular = largest(2 * even - even_far)
    rounding = torch.finfo(torch.float32).eps * largest(here) / (2 * step)
    return fourth_order(value, step), worst([irregular, rounding])
