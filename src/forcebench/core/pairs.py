"""Each pair of neighbours once, so that whatever depends on distance alone is computed once."""

import torch
from torch import Tensor

from forcebench._torch.dispatch import is_traced, is_transformed
from forcebench.core.batch import Batch, Topology
from forcebench.core.neighbours import stable_argsort
from forcebench.errors import InputError

_TILE_BITS = 4


def pair_topology(batch: Batch) -> Topology:
    """`first`, `second` and `shifts` of one direction of each edge.

    Pairs come in tiles of a few atoms by a few atoms, whose features then stay in the cache.
    """
    receiver, sender = batch.edges
    is_kept = receiver < sender
    if len(images := (receiver == sender).nonzero()[:, 0]):
        x, y, z = batch.shifts[images].unbind(1)
        is_kept[images] = torch.where(x != 0, x, torch.where(y != 0, y, z)) > 0
    kept = is_kept.nonzero()[:, 0]
    if 2 * len(kept) != len(receiver):
        raise InputError("edges must list both directions of every pair, and no atom with itself")
    first, second = receiver.index_select(0, kept), sender.index_select(0, kept)
    order = stable_order((first >> _TILE_BITS) * len(batch.numbers) + (second >> _TILE_BITS))
    shifts = batch.shifts.index_select(0, kept.index_select(0, order)).to(batch.positions.dtype)
    first, second = first.index_select(0, order), second.index_select(0, order)
    return {"first": first, "second": second, "shifts": shifts}


def stable_order(keys: Tensor) -> Tensor:
    """`argsort(stable=True)` of whole numbers from zero up."""
    if keys.is_cpu and type(keys) is Tensor and not (is_traced() or is_transformed()):
        return torch.from_numpy(stable_argsort(keys.long().numpy()))
    return keys.argsort(stable=True)
