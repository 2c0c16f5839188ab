"""The largest input that is accepted, far above what a benchmark holds in memory."""

from collections.abc import Sequence
from math import pi

import numpy as np

from forcebench.core.frames import Frame
from forcebench.errors import InputError

MOST_ATOMS = 2_000_000
MOST_EDGES = 200_000_000  # the list alone then takes 6 GB
FARTHEST = 1e7  # Å; float32 has no digit left for a bond there


def require_few_atoms(count: int, what: str) -> None:
    if count > MOST_ATOMS:
        raise InputError(f"{what} has {count:,} atoms, and the limit is {MOST_ATOMS:,}")


def require_few_edges(count: float, what: str) -> None:
    if count > MOST_EDGES:
        raise InputError(f"{what} has about {count:.2g} edges, and the limit is {MOST_EDGES:.0e}")


def estimated_edges(frames: Sequence[Frame], cutoff: float) -> float:
    """Right to within a few times, and found without a search."""
    return sum(_estimate(frame, cutoff) for frame in frames)


def _estimate(frame: Frame, cutoff: float) -> float:
    atoms, periodic = len(frame.numbers), frame.cell[frame.pbc]
    # Atoms that share a cube of the cutoff's side show the density where the atoms are.
    crowds = np.unique(np.floor(frame.positions / cutoff), axis=0, return_counts=True)[1]
    local = min(4 / 3 * pi * float((crowds * (crowds - 1.0)).sum()), float(atoms) ** 2)
    if not len(periodic):
        return local
    measure = float(np.sqrt(abs(np.linalg.det(periodic @ periodic.T))))
    ball = (2, pi, 4 / 3 * pi)[len(periodic) - 1] * cutoff ** len(periodic)
    images = ball / max(measure, 1e-300)
    if len(periodic) == 3:
        return max(local, atoms**2 * images)
    return max(local, (local + atoms) * images)
