"""Disordered water at the density of the liquid, in a cubic box."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from math import prod

import numpy as np

from forcebench.core.frames import Frame
from forcebench.core.limits import require_few_atoms
from forcebench.core.neighbours import neighbour_list
from forcebench.core.settings import require_count
from forcebench.errors import InputError
from forcebench.systems.workload import Floats, Workload

_MOLECULES_PER_CUBIC_ANGSTROM = 0.03334  # 0.997 g/cm³
_MOLECULE = np.array([[0.0, 0.0, 0.0], [0.757, 0.586, 0.0], [-0.757, 0.586, 0.0]])
_CLOSEST_OXYGENS = 2.6  # Å
_CLOSEST_CONTACT = 1.6  # Å, between any two atoms of different molecules
_RATTLE = 0.02  # Å
_MOST_ATOMS_UNTILED = 1000
_MOST_ATOMS_IN_A_TILE = 400
_THINNEST_TILE = 6.0  # Å
_PERIODIC = np.ones(3, dtype=np.bool_)


def water(
    atoms: int = 192, structures: int = 1, repeat: Sequence[int] = (1, 1, 1), *, seed: int = 0
) -> Workload:
    """`structures` different boxes of `atoms` atoms each.

    A large box is tiled from a smaller one where its molecules divide evenly, because the gate's
    float64 reference would not fit in memory at full size.
    """
    require_count("system.atoms", atoms, least=3)
    require_count("system.structures", structures)
    require_few_atoms(atoms * structures, "the system")
    if atoms % 3:
        raise InputError(f"system.atoms must be a multiple of 3 for water, not {atoms}")
    rng = np.random.default_rng(seed)
    molecules = atoms // 3
    side = (molecules / _MOLECULES_PER_CUBIC_ANGSTROM) ** (1 / 3)
    tiles = _tiles(molecules, side) if atoms > _MOST_ATOMS_UNTILED else (1, 1, 1)
    sides = round(side, 6) / np.array(tiles)
    boxes = [_box(molecules // prod(tiles), sides, rng) for _ in range(structures)]
    workload = Workload.from_atoms(boxes, repeat)
    return replace(workload, repeat=tuple(np.multiply(workload.repeat, tiles).tolist()))


def _tiles(molecules: int, side: float) -> tuple[int, ...]:
    """An even division of the cube: the fewest parts that are small enough, or else the most."""
    counts = range(1, int(side / _THINNEST_TILE) + 1)
    even = [t for t in combinations_with_replacement(counts, 3) if molecules % prod(t) == 0]
    small = [t for t in even if 3 * molecules // prod(t) <= _MOST_ATOMS_IN_A_TILE]
    return min(small, key=lambda t: (max(t), prod(t))) if small else max(even, key=prod)


def _box(molecules: int, sides: Floats, rng: np.random.Generator) -> Frame:
    cell = np.diag(sides)
    oxygens = _spread_out(rng.uniform(0, sides, (molecules, 3)), cell) % sides
    # Neighbours in space are near each other in memory, as they are in an MD code.
    oxygens = oxygens[np.lexsort((oxygens[:, 2], oxygens[:, 1] // 4, oxygens[:, 0] // 4))]
    frame = Frame(np.tile([8, 1, 1], molecules), np.empty((3 * molecules, 3)), cell, _PERIODIC)
    positions = frame.positions.reshape(molecules, 3, 3)
    clashing = np.arange(molecules)
    while len(clashing):
        # Rounded, so that the last bits of another machine's arithmetic leave the hash alone.
        positions[clashing] = (oxygens[clashing, None] + _turned(len(clashing), rng)).round(6)
        edges, shifts = neighbour_list(frame, _CLOSEST_CONTACT)
        first, second = edges // 3
        clashing = np.unique(first[(first != second) | shifts.any(1)])
    return frame


def _spread_out(points: Floats, cell: Floats) -> Floats:
    """Push points apart until no two are closer than two oxygens may be."""
    aim = _CLOSEST_OXYGENS + 0.15
    while True:
        frame = Frame(np.full(len(points), 8), points, cell, _PERIODIC)
        (receiver, sender), shifts = neighbour_list(frame, aim)
        vectors = points[sender] + shifts @ cell - points[receiver]
        distances = np.linalg.norm(vectors, axis=1, keepdims=True)
        if (distances >= _CLOSEST_OXYGENS).all():
            return points
        np.add.at(points, receiver, vectors * (distances - aim) / (2 * distances))


def _turned(count: int, rng: np.random.Generator) -> Floats:
    """Molecules in uniformly random orientations, with their hydrogens rattled."""
    first, other = rng.normal(size=(2, count, 3))
    axes = np.stack([first, np.cross(first, other)], axis=1)
    axes /= np.linalg.norm(axes, axis=-1, keepdims=True)
    molecules = _MOLECULE[:, :2] @ axes
    molecules[:, 1:] += rng.normal(scale=_RATTLE, size=(count, 2, 3))
    return molecules
