"""Relative errors: the largest difference, over the reference's largest entry."""

from collections.abc import Iterable
from math import isnan, nan

import torch
from torch import Tensor

from forcebench.verify import tolerances

# By quantity; a gradient has one entry for each parameter, named "quantity/parameter".
Quantities = dict[str, Tensor]
WHOLE_LOSS = "parameter_gradients"
FORCE_LOSS = "force_loss_gradients"


def largest(values: Tensor) -> float:
    return values.abs().max().item() if values.numel() else 0.0


def worst(errors: Iterable[float]) -> float:
    """Like `max`, which would let a NaN slip by."""
    return max(errors, key=lambda error: (isnan(error), error))


def by_quantity(values: dict[str, float]) -> dict[str, float]:
    """The worst of each quantity's parameter tensors."""
    grouped: dict[str, float] = {}
    for key, value in values.items():
        quantity = key.partition("/")[0]
        grouped[quantity] = worst([value, grouped.get(quantity, 0.0)])
    return grouped


def magnitudes(quantities: Quantities) -> dict[str, float]:
    return by_quantity({key: largest(value) for key, value in quantities.items()})


def relative_errors(
    found: Quantities,
    expected: Quantities,
    dtype: torch.dtype,
    noise: float = tolerances.GRADIENT_IS_PRESENT,
    typical: dict[str, float] | None = None,
) -> dict[str, float]:
    """One error for each entry of `expected`; NaN where `found` holds no comparable number.

    `noise` is the share of a quantity's largest entry that rounding can leave in `expected`.
    `typical` holds each quantity's magnitude on an ordinary structure.
    """
    least = {name: tolerances.TYPICAL_SHARE * size for name, size in (typical or {}).items()}
    whole = {name: max(size, least.get(name, 0)) for name, size in magnitudes(expected).items()}
    errors = {}
    for key, reference in expected.items():
        quantity, _, parameter = key.partition("/")
        value = found[key].detach().cpu().double() if key in found else torch.zeros_like(reference)
        scale = largest(reference) if parameter else whole[quantity]
        if value.shape != reference.shape or not value.isfinite().all():
            errors[key] = nan
        elif not value.any() and largest(reference) > noise * whole[quantity]:
            errors[key] = 1.0
        else:
            if parameter:
                scale = max(scale, tolerances.GRADIENT_SCALE_FLOOR[dtype] * whole[quantity])
            elif quantity == "energy":
                scale = max(scale, whole.get("forces", 0) * tolerances.ENERGY_SCALE_LENGTH)
            errors[key] = largest(value - reference) / max(scale, tolerances.NEGLIGIBLE)
    return errors
