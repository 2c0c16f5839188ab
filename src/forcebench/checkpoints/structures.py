"""Structures to compare a checkpoint on, where the user gives none."""

import math
from collections.abc import Sequence

import numpy as np

from forcebench.core.frames import Frame, supercell

# In cutoffs, with distances from 0.26 to 1.07. No atom sees another knot, or an image.
_KNOT = np.array(
    [
        [0.00, 0.00, 0.00],
        [0.24, 0.09, -0.05],
        [-0.13, 0.31, 0.10],
        [0.10, -0.16, 0.36],
        [-0.42, -0.37, -0.55],
    ]
)
_CELL = np.array([[2.3, 0.1, -0.2], [0.4, 2.2, 0.1], [-0.3, 0.5, 2.4]])


def generated(elements: Sequence[int], cutoff: float) -> list[Frame]:
    """A skewed cell with every element, in knots of atoms across its faces, and a lone knot."""
    numbers = np.resize(np.array(elements, dtype=np.int64), len(_KNOT))
    knot = Frame(numbers, cutoff * _KNOT, cutoff * _CELL, np.ones(3, dtype=bool))
    knots = math.ceil(len(elements) / len(_KNOT))
    side = math.ceil(knots ** (1 / 3))
    many = supercell(knot, [side, side, math.ceil(knots / side**2)])
    wrapped = many.positions @ np.linalg.inv(many.cell) % 1 @ many.cell
    crystal = Frame(np.resize(elements, len(wrapped)), wrapped, many.cell, many.pbc)
    return [crystal, Frame(numbers[::-1].copy(), knot.positions, np.zeros((3, 3)), ~knot.pbc)]
