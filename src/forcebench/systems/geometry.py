"""Refuses a structure that no model can be given."""

import numpy as np
from ase.data import chemical_symbols
from numpy.typing import NDArray

from forcebench.core.frames import Frame
from forcebench.core.limits import FARTHEST
from forcebench.core.neighbours import neighbour_list
from forcebench.errors import InputError

_OVERLAP = 0.1  # Å
_THINNEST = 0.02  # Å; the least singular value of a periodic cell


def require_usable(frame: Frame) -> None:
    if not len(frame.numbers):
        raise InputError("there are no atoms, or it is cut off before them")
    if not (known := (frame.numbers > 0) & (frame.numbers < len(chemical_symbols))).all():
        raise InputError(f"atom {known.argmin()} has no chemical element")
    if not (sound := (np.abs(frame.positions) < FARTHEST).all(1)).all():
        raise InputError(
            f"atom {sound.argmin()} is at {frame.positions[sound.argmin()].tolist()}: NaN, "
            f"infinite or beyond {FARTHEST:.0e} Å"
        )
    _require_cell(frame)
    first = first_in_place(frame)
    if (later := first != np.arange(len(first))).any():
        raise InputError(
            f"atoms {first[later.argmax()]} and {later.argmax()} overlap (closer than {_OVERLAP} Å)"
        )


def first_in_place(frame: Frame) -> NDArray[np.int64]:
    """For each atom, the first of those that overlap it, or itself."""
    # One atom stands for all that share a small cube, whose pairs may be too many to list.
    cubes = np.floor(frame.positions / (_OVERLAP / 2))
    _, firsts, cube = np.unique(cubes, axis=0, return_index=True, return_inverse=True)
    distinct = Frame(frame.numbers[firsts], frame.positions[firsts], frame.cell, frame.pbc)
    receiver, sender = neighbour_list(distinct, _OVERLAP)[0]
    np.minimum.at(firsts, receiver, firsts[sender])
    return firsts[cube.ravel()]


def _require_cell(frame: Frame) -> None:
    periodic = frame.cell[frame.pbc]
    if not (np.abs(frame.cell) < FARTHEST).all():
        raise InputError(f"the cell holds NaN or infinity, or reaches beyond {FARTHEST:.0e} Å")
    if len(periodic) and not periodic.any():
        raise InputError(
            "it is periodic but has no cell: give system.cell=[a,b,c] or system.pbc=false"
        )
    if len(periodic) and np.linalg.svd(periodic, compute_uv=False).min() < _THINNEST:
        raise InputError(
            f"the periodic cell is singular: {frame.cell.tolist()}. For a slab or a wire, say "
            "which directions are periodic, as in system.pbc=[true,true,false]"
        )
    if len(periodic) and np.linalg.norm(periodic, axis=1).min() < _OVERLAP:
        raise InputError(f"each atom overlaps its own image (closer than {_OVERLAP} Å)")
