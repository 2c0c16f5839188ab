"""The largest input that is accepted, far above what a benchmark holds in memory."""

from collections.abc import Iterable, Sequence
from math import pi, prod

import numpy as np

from forcebench.core.frames import Frame
from forcebench.errors import InputError

MOST_ATOMS = 2_000_000
MOST_EDGES = 200_000_000  # the list alone then takes 6 GB
MOST_MESH_POINTS = 500_000_000  # three times what the most atoms of water need at 0.5 Å
MOST_DRAWN_ATOMS = 100_000_000  # over the batches of a loop, which are all drawn beforehand
FARTHEST = 1e7  # Å; float32 has no digit left for a bond there

_BALLS = (2, pi, 4 / 3 * pi)  # of unit radius, in one to three dimensions


def require_few_atoms(count: int, what: str, most: int = MOST_ATOMS) -> None:
    if count > most:
        raise InputError(f"{what} has {count:,} atoms, and the limit is {most:,}")


def require_few_edges(count: float, what: str) -> None:
    if count > MOST_EDGES:
        raise InputError(f"{what} has about {count:.2g} edges, and the limit is {MOST_EDGES:.0e}")


def require_few_molecular_pairs(pairs: float, what: str) -> None:
    require_few_edges(2 * pairs, f"with every pair in a molecule, as PME needs, {what}")


def require_small_mesh(lengths: Iterable[float], spacing: float, meshes: int, what: str) -> None:
    """`lengths` are those of the longest cell vectors in a batch, whose structures share a size."""
    points = meshes * prod(max(float(length) / spacing, 1.0) for length in lengths)
    if points > MOST_MESH_POINTS:
        raise InputError(
            f"at a mesh_spacing of {spacing:g} Å, {what} needs about {points:.2g} mesh points, "
            f"and the limit is {MOST_MESH_POINTS:.0e}"
        )


def require_listable(
    frames: Sequence[Frame], cutoff: float, what: str = "the batch", copies: float = 1
) -> None:
    """Refuses, without a search, `copies` of the frames if their neighbour list is too large."""
    if not 0 < cutoff <= FARTHEST:
        raise InputError(
            f"cutoff must be a positive number of Å, and the limit is {FARTHEST:.0e}, not {cutoff}"
        )
    require_few_atoms(int(copies * sum(len(frame.numbers) for frame in frames)), what)
    for frame in frames:
        frame.require_sound()
    # Timed loops come through here, and most batches would fit with every pair of atoms an edge.
    if copies * sum(_with_images(f, cutoff, len(f.numbers) ** 2) for f in frames) > MOST_EDGES:
        edges = copies * estimated_edges(frames, cutoff)
        require_few_edges(edges, f"at a cutoff of {cutoff:g} Å, {what}")


def estimated_edges(frames: Sequence[Frame], cutoff: float) -> float:
    """Right to within a few times, and found without a search."""
    return sum(_with_images(frame, cutoff, _within_cell(frame, cutoff)) for frame in frames)


def _within_cell(frame: Frame, cutoff: float) -> float:
    # Atoms that share a cube of the cutoff's side show the density where the atoms are.
    cubes = np.floor(frame.positions / cutoff) @ [1, pi * 1e2, pi**2 * 1e4]
    crowds = np.unique(cubes, return_counts=True)[1]
    return min(_BALLS[2] * float((crowds * (crowds - 1.0)).sum()), float(len(cubes)) ** 2)


def _with_images(frame: Frame, cutoff: float, within_cell: float) -> float:
    atoms, edges = len(frame.numbers), within_cell
    if not frame.pbc.any():
        return edges
    periodic = np.array(sorted(frame.cell[frame.pbc], key=lambda vector: vector @ vector))
    heights = np.linalg.qr(periodic.T)[1].diagonal().tolist()
    # A cell that is long in some directions repeats like a wire or a slab.
    for count, ball in enumerate(_BALLS[: len(periodic)], start=1):
        images = ball * cutoff**count / max(abs(prod(heights[:count])), 1e-18)
        edges = max(edges, (atoms**2 if count == 3 else within_cell + atoms) * images)
    return edges
