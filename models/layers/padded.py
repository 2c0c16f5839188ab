"""Blocks for a padded batch, whose shapes must not depend on its elements."""

import torch
from torch import Tensor

from .blocks import Blocks

# The last block of each group is partly empty, so at most one row in this many is wasted.
_BLOCKS_PER_GROUP = 8


def blocks_of_one_shape(groups: Tensor, count: int) -> Blocks:
    """As `sort_into_blocks` for `count` groups, and with no wait for the host."""
    rows, device = groups.shape[0], groups.device
    present = min(count, rows)
    size = max(rows // (_BLOCKS_PER_GROUP * present), 4)
    blocks = torch.arange(rows // size + present + 1, device=device)
    counts = groups.new_zeros(count).index_add(0, groups, torch.ones_like(groups))
    filled = -(-counts // size)
    empty, places = filled * size - counts, torch.arange(rows, device=device)
    slot = torch.empty_like(groups).scatter_(0, groups.argsort(stable=True), places)
    slot += (empty.cumsum(0) - empty).index_select(0, groups)
    in_slots = groups.new_zeros(blocks.shape[0] * size).scatter_(0, slot, places)
    group = torch.searchsorted(filled.cumsum(0), blocks, right=True).clamp(max=count - 1)
    return Blocks(in_slots.view(-1, size), group, slot)
