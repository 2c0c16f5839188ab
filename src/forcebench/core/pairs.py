"""Each pair of neighbours once, so that whatever depends on distance alone is computed once."""

import torch

from forcebench.core.batch import Batch, Topology
from forcebench.errors import InputError

_TILE = 16


def pair_topology(batch: Batch) -> Topology:
    """`first`, `second` and `shifts` of one direction of each edge.

    Pairs come in tiles of a few atoms by a few atoms, whose features then stay in the cache.
    """
    receiver, sender = batch.edges
    x, y, z = batch.shifts.unbind(1)
    forwards = torch.where(x != 0, x, torch.where(y != 0, y, z)) > 0
    kept = torch.where(receiver == sender, forwards, receiver < sender).nonzero()[:, 0]
    if 2 * len(kept) != len(receiver):
        raise InputError("edges must list both directions of every pair, and no atom with itself")
    tile = receiver[kept] // _TILE * len(batch.numbers) + sender[kept] // _TILE
    kept = kept[tile.argsort(stable=True)]
    shifts = batch.shifts[kept].to(batch.positions.dtype)
    return {"first": receiver[kept], "second": sender[kept], "shifts": shifts}
