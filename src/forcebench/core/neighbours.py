"""Neighbour lists: both directions of every pair within a cutoff, sorted by receiver."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from forcebench.core.frames import Frame
from forcebench.core.limits import require_listable

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
Pairs = tuple[Indices, Indices, Indices]  # first atoms, second atoms, and the second ones' shifts

# vesin spreads at most 1e5 bins over the box, so in a much larger one a droplet shares a few.
_MOST_BINS_FOR_VESIN = 1e6
# Before 0.7 it gets there by shrinking all axes alike, and divides by zero if one is left no bin.
_MOST_BINS_IF_THIN, _THIN = 5e4, 8
_MOST_BINS_PER_AXIS = 2**20  # so that a bin's number fits in 64 bits
_CANDIDATES_AT_ONCE = 2**20


def neighbour_list(frame: Frame, cutoff: float) -> tuple[Indices, Indices]:
    """Edges (2, edges) as receiver and sender, and the sender's shift in whole cells (edges, 3)."""
    return neighbour_lists([frame], cutoff)[0]


def neighbour_lists(frames: Sequence[Frame], cutoff: float) -> list[tuple[Indices, Indices]]:
    """Each frame's list. The limits hold for all of them together."""
    require_listable(frames, cutoff)
    return [_listed(frame, cutoff) for frame in frames]


def pair_list(frame: Frame, cutoff: float) -> Pairs:
    """One direction of each edge, in no order."""
    require_listable([frame], cutoff)
    return _pairs(frame, cutoff)


def _listed(frame: Frame, cutoff: float) -> tuple[Indices, Indices]:
    first, second, shifts = _pairs(frame, cutoff)
    # Mirroring a half list keeps both directions of a pair that rounding puts on the cutoff.
    edges = np.concatenate([first, second, second, first]).reshape(2, -1)
    order = stable_argsort(edges[0] * len(frame.numbers) + edges[1])
    return edges.take(order, 1), np.concatenate([shifts, -shifts]).take(order, 0)


def _pairs(frame: Frame, cutoff: float) -> Pairs:
    cell = _completed_cell(frame)
    inverse = np.linalg.inv(cell)
    spans = np.where(frame.pbc, 1.0, np.ptp(frame.positions @ inverse, axis=0))
    heights = spans / np.linalg.norm(inverse, axis=0)
    bins = np.maximum(heights / cutoff, 1)
    is_compact = bins.prod() <= (_MOST_BINS_IF_THIN if bins.min() < _THIN else _MOST_BINS_FOR_VESIN)
    # A worker must also run where only torch and NumPy are installed.
    search = _search_by_vesin if is_compact and find_spec("vesin") else _search_occupied_bins
    return search(frame, cell, cutoff)


def stable_argsort(keys: Indices) -> Indices:
    """Of keys from zero up. NumPy sorts values with vector instructions, but not places."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    packed = keys << bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def _completed_cell(frame: Frame) -> Floats:
    """The cell with unit normals in place of its non-periodic vectors, which may be zero."""
    if frame.pbc.all():
        return frame.cell
    periodic = frame.cell[frame.pbc]
    cell = np.eye(3)
    if len(periodic):
        cell[frame.pbc] = periodic
        cell[~frame.pbc] = np.linalg.svd(periodic)[2][len(periodic) :]
    return cell


def _search_by_vesin(frame: Frame, cell: Floats, cutoff: float) -> Pairs:
    import vesin

    found = vesin.NeighborList(cutoff=cutoff, full_list=False).compute(
        frame.positions, cell, frame.pbc, quantities="ijS"
    )
    first, second, shifts = (array.astype(np.int64) for array in found)
    return first, second, shifts


def _search_occupied_bins(frame: Frame, cell: Floats, cutoff: float) -> Pairs:
    found = []
    for first, second, shifts in _candidates(frame, cell, cutoff):
        vectors = frame.positions[second] + shifts @ cell - frame.positions[first]
        near = np.einsum("ij,ij->i", vectors, vectors) < cutoff**2
        found.append((first[near], second[near], shifts[near]))
    first, second, shifts = (np.concatenate(column) for column in zip(*found, strict=True))
    return first, second, shifts


def _candidates(frame: Frame, cell: Floats, cutoff: float) -> Iterator[Pairs]:
    """Each pair in nearby bins once. Bins are found by bisection, so empty ones cost nothing."""
    inverse = np.linalg.inv(cell)
    fractions = frame.positions @ inverse
    lowest = np.where(frame.pbc, 0.0, fractions.min(0))
    spans = np.where(frame.pbc, 1.0, np.ptp(fractions, axis=0) + 2 * cutoff)
    in_cutoffs = spans / np.linalg.norm(inverse, axis=0) / cutoff
    bins = np.clip(in_cutoffs, 1, _MOST_BINS_PER_AXIS).astype(np.int64)
    reach = np.ceil(bins / in_cutoffs).astype(np.int64)
    homes, places = np.divmod(np.floor((fractions - lowest) / spans * bins).astype(np.int64), bins)
    strides = np.array([bins[1] * bins[2], bins[2], 1])
    order = np.argsort(places @ strides)
    occupied = (places @ strides)[order]

    # Half of the offsets suffice: the middle one, which is zero, and those after it.
    widths = 2 * reach + 1
    middle = int(widths.prod()) // 2
    visits = len(order) * (middle + 1)
    at_once = max(_CANDIDATES_AT_ONCE // np.unique(occupied, return_counts=True)[1].max(), 1)
    for begin in range(0, visits, at_once):
        offset, rank = np.divmod(np.arange(begin, min(begin + at_once, visits)), len(order))
        moves = np.stack(np.unravel_index(middle + offset, widths), axis=1) - reach
        images, targets = np.divmod(places[order[rank]] + moves, bins)
        keys = targets @ strides
        starts = np.where(offset == 0, rank + 1, np.searchsorted(occupied, keys))
        counts = np.searchsorted(occupied, keys, "right") - starts
        counts[images[:, ~frame.pbc].any(1)] = 0
        visit = np.repeat(np.arange(len(counts)), counts)
        first = order[rank[visit]]
        second = order[np.arange(len(visit)) + (starts + counts - counts.cumsum())[visit]]
        yield first, second, images[visit] + homes[first] - homes[second]
