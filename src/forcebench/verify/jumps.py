"""Jumps in energy and forces, relative to the largest force (times 1 Å for the energy)."""

import heapq
from collections.abc import Callable
from math import nan
from typing import NamedTuple

import torch
from torch import Tensor

from forcebench.verify import tolerances
from forcebench.verify.comparison import Quantities, largest
from forcebench.verify.rounding import last_digits
from forcebench.verify.verdict import is_resolved

_FIRST_PIECES, _PIECES, _MOST_ROUNDS = 16, 4, 24


class Jump(NamedTuple):
    error: float
    limit: float
    resolved: bool
    place: float = 0.0


def jumps_at_zero(
    along: Callable[[float], Quantities], typical_force: float, precision: torch.dtype
) -> dict[str, Jump]:
    """The change across zero, less the smooth change over an equal stretch beside it."""
    offset = tolerances.JUMP_OFFSET[precision]
    before, after, further = (along(side * offset) for side in (-1, 1, 3))
    scale = max(largest(before["forces"]), typical_force)
    if precision == torch.float64:  # float32 could not resolve a smaller share
        scale = min(scale, tolerances.LARGE_FORCE)
    return {
        name: _judged(
            name,
            largest(2 * after[name].double() - before[name] - further[name]) / scale,
            last_digits(after[name], precision) / scale,
        )
        for name in tolerances.CUTOFF_JUMP
    }


def search_for_jump(
    along: Callable[[Tensor], tuple[Tensor, Tensor]],
    span: tuple[float, float],
    typical_force: float,
    precision: torch.dtype,
) -> Jump | None:
    """Closes in on the stretch over which the energy's change is furthest from the forces' work.

    `along` gives energies and their slopes at places on a path. None if kinks never let it end.
    """
    stretches: list[tuple[float, float, float, float]] = []
    (start, end), pieces = span, _FIRST_PIECES
    for _ in range(_MOST_ROUNDS):
        places = torch.linspace(start, end, 2 * pieces + 1, dtype=torch.float64)
        energies, slopes = (each.double() for each in along(places))
        if not (finite := (energies + slopes).isfinite()).all():
            return _judged("energy", nan, 0.0, places[~finite][0].item())
        for first in range(0, 2 * pieces, 2):
            (a, _b, c), e, s = (each[first : first + 3] for each in (places, energies, slopes))
            work = (c - a) * (s[0] + 4 * s[1] + s[2]) / 6  # Simpson's rule
            scale = max(largest(s), typical_force) * tolerances.ENERGY_SCALE_LENGTH
            error, rounding = largest(e[2] - e[0] - work) / scale, last_digits(e, precision) / scale
            heapq.heappush(stretches, (-error, rounding, a.item(), c.item()))
        negated, rounding, start, end = heapq.heappop(stretches)
        jump, pieces = _judged("energy", -negated, rounding, start), _PIECES
        if jump.error <= max(jump.limit, rounding) or end - start <= tolerances.JUMP_WIDTH:
            return jump
    return None


def _judged(quantity: str, error: float, rounding: float, place: float = 0.0) -> Jump:
    """A float32 total shows no jump below its last digits, so they are the limit, up to the cap."""
    limit = max(tolerances.CUTOFF_JUMP[quantity], min(rounding, tolerances.FLOAT32_CAP))
    return Jump(error, limit, is_resolved(error, limit, rounding), place)
