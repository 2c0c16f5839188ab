"""Neighbour lists: both directions of every pair within a cutoff, sorted by receiver."""

from importlib.util import find_spec
from itertools import product

import numpy as np
from numpy.typing import NDArray

from forcebench.core.frames import Frame
from forcebench.errors import InputError

Indices = NDArray[np.int64]


def neighbour_list(frame: Frame, cutoff: float) -> tuple[Indices, Indices]:
    """Edges (2, edges) as receiver and sender, and the sender's shift in whole cells (edges, 3)."""
    if not (np.isfinite(frame.positions).all() and np.isfinite(frame.cell).all()):
        raise InputError("the positions or the cell hold NaN or infinity")
    cell = _completed_cell(frame)
    # A worker must also run where only torch and NumPy are installed.
    search = _search_cells if find_spec("vesin") else _search_all_pairs
    receiver, sender, shifts = search(frame, cell, cutoff)
    order = np.argsort(receiver * len(frame.numbers) + sender, kind="stable")
    return np.stack([receiver[order], sender[order]]), shifts[order]


def _completed_cell(frame: Frame) -> NDArray[np.float64]:
    """The cell with unit normals in place of its non-periodic vectors, which may be zero."""
    periodic = frame.cell[frame.pbc]
    cell = np.eye(3)
    if len(periodic):
        if np.linalg.matrix_rank(periodic, tol=1e-6) < len(periodic):
            raise InputError(f"the periodic cell is singular: {frame.cell.tolist()}")
        cell[frame.pbc] = periodic
        cell[~frame.pbc] = np.linalg.svd(periodic)[2][len(periodic) :]
    return cell


def _search_cells(
    frame: Frame, cell: NDArray[np.float64], cutoff: float
) -> tuple[Indices, Indices, Indices]:
    import vesin

    # Mirroring a half list keeps both directions of a pair that rounding puts on the cutoff.
    found = vesin.NeighborList(cutoff=cutoff, full_list=False).compute(
        frame.positions, cell, frame.pbc, quantities="ijS"
    )
    return _mirrored(*(array.astype(np.int64) for array in found))


def _search_all_pairs(
    frame: Frame, cell: NDArray[np.float64], cutoff: float
) -> tuple[Indices, Indices, Indices]:
    inverse = np.linalg.inv(cell)
    home = (np.floor(frame.positions @ inverse) * frame.pbc).astype(np.int64)
    wrapped = frame.positions - home @ cell
    reach = (np.ceil(cutoff * np.linalg.norm(inverse, axis=0)) * frame.pbc).astype(np.int64)
    images = np.array(list(product(*(range(-n, n + 1) for n in reach))))
    found = []
    for atom, position in enumerate(wrapped):
        vectors = wrapped[atom:] + (images @ cell)[:, None] - position
        near = np.linalg.norm(vectors, axis=-1) < cutoff
        near[: len(images) // 2 + 1, 0] = False  # the atom itself, and half of its own images
        image, offset = np.nonzero(near)
        shifts = images[image] + home[atom] - home[atom + offset]
        found.append((np.full_like(offset, atom), atom + offset, shifts))
    return _mirrored(*(np.concatenate(column) for column in zip(*found, strict=True)))


def _mirrored(first: Indices, second: Indices, shifts: Indices) -> tuple[Indices, Indices, Indices]:
    return (
        np.concatenate([first, second]),
        np.concatenate([second, first]),
        np.concatenate([shifts, -shifts]),
    )
