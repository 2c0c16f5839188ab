"""A neighbour list that reaches beyond the cutoff, and so serves many steps of a simulation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from forcebench.core.batch import Batch
from forcebench.core.device_neighbours import lists_on
from forcebench.core.frames import Frame
from forcebench.core.listing import Geometry, Listing

_EDGES_AT_ONCE = {"cpu": 2**16, "cuda": 2**24}


class _Search(NamedTuple):
    """Its atoms are in `order`, and were moved into the cell by `cells`."""

    listing: Listing  # of 32-bit edges, with each one's place among the `images` for its shift
    images: Tensor
    order: NDArray[np.int64]
    cells: NDArray[np.float64]
    purpose: tuple[float, torch.device, bool]

    def arranged(self, frame: Frame) -> Frame:
        return _in_order(frame, self.order).shifted(-self.cells)


class SkinList:
    """It is searched again once moves and strain may have used up the skin.

    Its readers get only the edges within the cutoff, sorted by receiver.
    """

    def __init__(self, skin: float) -> None:
        self.skin = skin
        self._search: _Search | None = None

    def edges(self, frame: Frame, cutoff: float, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """An order that sorts the atoms in space; in it, the receivers, senders and vectors."""
        search, arranged = self._covering(frame, (cutoff, torch.device("cpu"), True))
        parts = [(ends, x.to(dtype)) for ends, _, x in _within_cutoff(search, arranged)]
        ends, vectors = zip(*parts, strict=True)
        return torch.from_numpy(search.order), *torch.cat(ends, 1).long(), torch.cat(vectors)

    def batch(self, frame: Frame, cutoff: float, like: Tensor) -> tuple[Batch, NDArray[np.float64]]:
        """On a fixed list, and with its positions in full."""
        device = like.device if like.is_cuda else torch.device("cpu")
        search, arranged = self._covering(frame, (cutoff, device, False))
        ends, images, _ = zip(*_within_cutoff(search, arranged), strict=True)
        edges, shifts = torch.cat(ends, 1).long(), search.images.index_select(0, torch.cat(images))
        # Far from the origin, too few digits are left for a bond.
        cells = frame.cells_away() * (like.dtype != torch.float64)
        if (cells != search.cells).any():
            moves = shifts.new_tensor(cells - search.cells)
            shifts += moves.index_select(0, edges[1]) - moves.index_select(0, edges[0])
        now = Geometry.of([frame.shifted(-cells)])
        tensor = partial(torch.tensor, device=like.device)
        batch = Batch(
            numbers=tensor(now.numbers),
            structure=tensor(now.structure),
            positions=like.new_tensor(now.positions),
            cell=like.new_tensor(now.cell),
            pbc=tensor(now.pbc),
            edges=edges.to(like.device),
            shifts=shifts.to(like),
            cutoff=cutoff,
        )
        return batch.on_fixed_list(), now.positions

    def _covering(
        self, frame: Frame, purpose: tuple[float, torch.device, bool]
    ) -> tuple[_Search, Frame]:
        kept = self._search
        if kept and kept.purpose == purpose and len(kept.order) == len(frame.numbers):
            arranged = kept.arranged(frame)
            if kept.listing.reach_at(Geometry.of([arranged])) >= purpose[0]:
                return kept, arranged
        self._search = kept = None  # so that two lists never take memory at once
        self._search = search = _searched(frame, self.skin, purpose)
        return search, search.arranged(frame)


def _searched(frame: Frame, skin: float, purpose: tuple[float, torch.device, bool]) -> _Search:
    (cutoff, device, in_space), cells = purpose, np.zeros_like(frame.positions)
    frame.require_sound()
    if frame.pbc.any():
        cells[:, frame.pbc] = np.floor(frame.positions @ np.linalg.pinv(frame.cell[frame.pbc]))
    frame, order = frame.shifted(-cells), np.arange(len(cells))
    if in_space:
        order = KDTree(frame.positions).indices.astype(np.int64)
    frame = _in_order(frame, order)
    edges, shifts = lists_on([frame], cutoff + skin, device)
    most = shifts.abs().amax(0).tolist() if len(shifts) else [0, 0, 0]
    images = torch.cartesian_prod(*(torch.arange(-n, n + 1, device=device) for n in most))
    x, y, z = shifts.unbind(1)
    places = (x * (2 * most[1] + 1) + y) * (2 * most[2] + 1) + z + len(images) // 2
    listing = Listing(edges.int(), places.int(), Geometry.of([frame]), cutoff + skin, cutoff)
    return _Search(listing, images.double(), order, cells[order], purpose)


def _in_order(frame: Frame, order: NDArray[np.int64]) -> Frame:
    return replace(frame, numbers=frame.numbers[order], positions=frame.positions[order])


def _within_cutoff(search: _Search, frame: Frame) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Ends, images and vectors in float64, a part at a time."""
    listing, positions = search.listing, search.images.new_tensor(frame.positions)
    # Not as a product of matrices, so that the two directions of a pair get the very same length.
    offsets = (search.images[:, :, None] * positions.new_tensor(frame.cell)).sum(1)
    size = _EDGES_AT_ONCE[positions.device.type]
    for ends, images in zip(listing.edges.split(size, 1), listing.shifts.split(size), strict=True):
        vectors = positions.index_select(0, ends[1]) - positions.index_select(0, ends[0])
        vectors += offsets.index_select(0, images)
        x, y, z = vectors.square().unbind(1)
        near = (x + y + z < listing.needed**2).nonzero()[:, 0]
        kept = torch.stack([end.index_select(0, near) for end in ends])
        yield kept, images.index_select(0, near), vectors.index_select(0, near)
