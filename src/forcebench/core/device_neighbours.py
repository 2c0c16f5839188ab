"""Neighbour lists that are made on a CUDA device by vesin, and equal those of the host."""

import logging
import re
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from forcebench.core.frames import Frame
from forcebench.core.limits import require_listable
from forcebench.core.neighbours import neighbour_lists

_DEVICES = ("cuda",)
_FIRST_VESIN = (0, 6, 2)  # the oldest that was seen to take tensors
# Each search ends in a wait for the number of pairs, so small structures stay with the host.
_FEWEST_ATOMS = 128


def lists_on(frames: Sequence[Frame], cutoff: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """The `edges` and `shifts` of a batch. What the host has listed is sent in one piece."""
    found: list[tuple[Tensor, Tensor] | None] = [None] * len(frames)
    if device.type in _DEVICES:
        require_listable(frames, cutoff)
        found = [_searched(x, cutoff, device) if _suits(x, cutoff) else None for x in frames]
    left = [frame for frame, lists in zip(frames, found, strict=True) if lists is None]
    on_host = iter(neighbour_lists(left, cutoff) if left else [])
    edges, shifts, start = [], [], 0
    for frame, lists in zip(frames, found, strict=True):
        own, own_shifts = lists or map(torch.from_numpy, next(on_host))
        edges.append(own + start)
        shifts.append(own_shifts)
        start += len(frame.numbers)
    if len({x.device for x in edges}) > 1:
        edges, shifts = ([x.to(device) for x in parts] for parts in (edges, shifts))
    return torch.cat(edges, 1).to(device), torch.cat(shifts).to(device)


def _suits(frame: Frame, cutoff: float) -> bool:
    """Where two atoms meet at most once, sorting by atoms undoes a GPU's changing order."""
    if len(frame.numbers) < _FEWEST_ATOMS or not frame.pbc.all() or not _has_vesin():
        return False
    heights = 1 / np.linalg.norm(np.linalg.inv(frame.cell), axis=0)
    return bool(heights.min() > 2 * cutoff)


@cache
def _has_vesin() -> bool:
    if not find_spec("vesin"):
        return False
    import vesin

    return tuple(map(int, re.findall(r"\d+", vesin.__version__))) >= _FIRST_VESIN


def _searched(frame: Frame, cutoff: float, device: torch.device) -> tuple[Tensor, Tensor] | None:
    import vesin

    positions, cell = (torch.as_tensor(x, device=device) for x in (frame.positions, frame.cell))
    try:
        search = vesin.NeighborList(cutoff=cutoff, full_list=False)
        first, second, shifts = search.compute(positions, cell, True, quantities="ijS")
    except RuntimeError as error:  # as without NVRTC, or past its room for pairs
        _warn_once(" ".join(str(error).split())[:200])
        return None
    edges = torch.cat([first, second, second, first]).view(2, -1)
    order = (edges[0] * len(positions) + edges[1]).argsort()
    return edges.index_select(1, order), torch.cat([shifts, -shifts]).index_select(0, order).long()


@cache
def _warn_once(reason: str) -> None:
    logging.getLogger("forcebench").warning(
        "the host lists the neighbours, as vesin says: %s", reason
    )
