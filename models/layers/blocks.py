"""Rows sorted into equal blocks that each use one element's weights.

One batched matrix product then serves any number of elements, and only its shape changes from
one structure to the next, so a compiled graph fits them all.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from forcebench.core.pairs import stable_order

# What fetching a block's weights costs, in rows of work.
_BLOCK_OVERHEAD = 32
# The last block of each group is partly empty, so at most one row in this many is wasted.
_BLOCKS_PER_GROUP = 8


class Blocks(NamedTuple):
    rows: Tensor  # (blocks, size): the row in each slot; an empty slot repeats row 0
    group: Tensor  # (blocks,)
    slot: Tensor  # (rows,): where each row went, counted through all blocks

    def spread(self, values: Tensor) -> Tensor:
        """Values of the first rows in their slots, and zero in all others."""
        slots = values.new_zeros(self.rows.numel(), *values.shape[1:])
        slots.index_copy_(0, self.slot[: values.shape[0]], values)
        return slots.unflatten(0, self.rows.shape)


def sort_into_blocks(groups: Tensor) -> Blocks:
    counts = groups.bincount()
    splits = torch.arange(1, 9, device=groups.device)
    # Two blocks of two at the least, as compilers treat a size of one as a special case.
    sizes = (-(-counts[:, None] // splits)).flatten().clamp(min=2)
    blocks_by_size = -(-counts // sizes[:, None])
    best = (blocks_by_size.sum(1).clamp(min=2) * (sizes + _BLOCK_OVERHEAD)).argmin()
    size, blocks = int(sizes[best]), blocks_by_size[best]
    blocks[-1] += (2 - blocks.sum()).clamp(min=0)
    group = torch.repeat_interleave(blocks)
    return _filled(groups, stable_order(groups), blocks * size - counts, group, size)


def blocks_of_one_shape(groups: Tensor, count: int) -> Blocks:
    """For a padded batch: shapes that do not depend on its elements, and no wait for the host."""
    rows = groups.shape[0]
    present = min(count, rows)
    size = max(rows // (_BLOCKS_PER_GROUP * present), 4)
    blocks = torch.arange(rows // size + present + 1, device=groups.device)
    counts = groups.new_zeros(count).index_add(0, groups, torch.ones_like(groups))
    filled = -(-counts // size)
    group = torch.searchsorted(filled.cumsum(0), blocks, right=True).clamp(max=count - 1)
    return _filled(groups, groups.argsort(stable=True), filled * size - counts, group, size)


def _filled(groups: Tensor, order: Tensor, empty: Tensor, group: Tensor, size: int) -> Blocks:
    """The rows in `order`, with each group followed by its `empty` slots."""
    places = torch.arange(groups.shape[0], device=groups.device)
    slot = torch.empty_like(groups).scatter_(0, order, places)
    slot += (empty.cumsum(0) - empty).index_select(0, groups)
    rows = groups.new_zeros(group.shape[0] * size).scatter_(0, slot, places)
    return Blocks(rows.view(-1, size), group, slot)


def blocks_for_any(groups: Tensor, count: int) -> Blocks:
    """Blocks whose shapes hold whichever of `count` groups the rows are in, at a price in work."""
    places = torch.arange(groups.shape[0], device=groups.device)
    if count > _BLOCK_OVERHEAD:
        return Blocks(places[:, None], groups, places)
    every = torch.arange(count, device=groups.device)
    return Blocks(places.repeat(count, 1), every, groups * groups.shape[0] + places)
