"""Which edges are short enough to form angles, and which pairs of them do.

That changes as the atoms move on one neighbour list, so it is worked out in each call. Only the
lengths of the lists can be fixed beforehand, which is what a traced graph needs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..layers.potential import sum_rows

# Room for atoms that move a little on a list without a skin: Å, a factor, and entries.
_DRIFT, _SPARE, _FEW = 0.05, 1.04, 1024


class Angles(NamedTuple):
    """An arm is an edge that forms angles. The last arm is always unused, and stands for none."""

    edge: Tensor  # of each arm; an unused one has the last edge, which is never real
    arm: Tensor  # of each edge
    receiver: Tensor  # the two arms of each angle, which may be the same
    sender: Tensor
    fit: Tensor  # whether there was room for all


def ranks(distances: Tensor, centre: Tensor, atoms: int) -> Tensor:
    """How many edges of the same centre are shorter than each edge."""
    places = torch.arange(centre.shape[0], device=centre.device)
    order = distances.argsort()
    order = order[(centre[order] * centre.shape[0] + places).argsort()]
    starts = _starts(sum_rows(torch.ones_like(centre), centre, atoms))
    return sum_rows(places, order, centre.shape[0]) - starts[centre]


def room_for(distances: Tensor, centre: Tensor, reach: float, most: int | None) -> tuple[int, int]:
    """Enough arms and angles for these edges, and for what a small move makes of them."""
    near, listed = (
        x.bincount().clamp(max=most or len(centre))
        for x in (centre[distances < reach + _DRIFT], centre)
    )
    arms, angles = (
        min(int(_SPARE * int(near.pow(power).sum())) + _FEW, int(listed.pow(power).sum())) + 2
        for power in (1, 2)
    )
    return arms, angles


def select_angles(
    is_arm: Tensor, rank: Tensor, centre: Tensor, atoms: int, room: tuple[int, int] | None
) -> Angles:
    """Every ordered pair of an atom's arms, by receiver. Without `room`, the lists just fit."""
    counts = sum_rows(is_arm.long(), centre, atoms)
    needed = counts.sum(), (counts * counts).sum()
    arms, angles = room or (int(needed[0]) + 2, int(needed[1]) + 2)
    none, last_edge = arms - 1, centre.shape[0] - 1

    # An atom's arms are its shortest edges, so their ranks leave no gap.
    first_arm = _starts(counts)
    arm = torch.where(is_arm, first_arm[centre] + rank, none).clamp(max=none)
    from_end = torch.arange(centre.shape[0], device=centre.device) - last_edge
    edge = sum_rows(from_end * (arm < none), arm, arms) + last_edge

    partners = counts[centre[edge]] * (edge < last_edge)
    ends = partners.cumsum(0)
    begins = sum_rows(torch.ones_like(ends), ends.clamp(max=angles), angles + 1)
    receiver = begins[:angles].cumsum(0).clamp(max=none)
    to_sender = first_arm[centre[edge]] - (ends - partners)
    sender = torch.arange(angles, device=centre.device) + to_sender.index_select(0, receiver)
    sender = torch.where(receiver < none, sender, none).clamp(max=none)
    return Angles(edge, arm, receiver, sender, (needed[0] <= none) & (needed[1] <= angles))


def _starts(counts: Tensor) -> Tensor:
    return counts.cumsum(0) - counts
