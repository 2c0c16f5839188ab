"""Whether a package's edge list holds each pair in both directions, as our kernels assume."""

import torch
from torch import Tensor


def is_symmetric(edges: Tensor, offsets: Tensor, atoms: int) -> Tensor:
    """Whether each edge (i, j, offset) occurs as often as (j, i, -offset), up to rounding.

    A sort would cost too much on every call. So this sums three pseudo-random functions of an
    edge that change sign with its direction, and only a symmetric list makes all three vanish.
    """
    table = torch.arange(3 * atoms + 9, dtype=torch.float64, device=edges.device)
    table = table.square().sin().view(-1, 3)
    first, second = (table.index_select(0, end) for end in edges)
    wide = offsets.double()
    terms = (first + second) * torch.addmm(first - second, wide, table[atoms:]).sin()
    # The rounding of each offset, and that of the sum, add up as a random walk does.
    limit = 2 * torch.finfo(offsets.dtype).eps * wide.norm() + 1e-14 * len(wide) ** 0.5
    return terms.sum(0).abs().max() <= limit
