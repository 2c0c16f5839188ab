"""forcebench's edges in DeePMD's form: ghost atoms, and one padded row of neighbours per atom.

A batch becomes one frame. No list crosses from one structure to another, so that is exact, and it
spares upstream a call per structure size.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from forcebench.core.batch import Batch, Topology
from forcebench.errors import Unsupported
from forcebench.integrations.common.benchmark import element_indices

EMPTY = -1


def ghosts(batch: Batch, elements: Sequence[int]) -> tuple[Topology, Tensor]:
    """The real atoms followed by the images in reach, and each edge's sender among them."""
    atoms = len(batch.numbers)
    shifts = batch.shifts.long()
    crossing = shifts.any(1)
    senders = torch.cat([batch.edges[1, :, None], shifts], dim=1)
    images, image_of_edge = senders[crossing].unique(dim=0, return_inverse=True)
    origin = torch.cat([torch.arange(atoms, device=images.device), images[:, 0]])
    extended = {
        "origin": origin,
        "shifts": torch.cat([shifts.new_zeros(atoms, 3), images[:, 1:]]).to(batch.positions.dtype),
        "types": element_indices(batch, elements)[origin],
    }
    return extended, batch.edges[1].masked_scatter(crossing, atoms + image_of_edge)


def extended_positions(batch: Batch, topology: Topology) -> Tensor:
    origin = topology["origin"]
    cells = batch.cell[batch.structure[origin]]
    return batch.positions[origin] + (topology["shifts"][:, :, None] * cells).sum(1)


def most_neighbours(receivers: Tensor) -> int:
    return int(receivers.bincount(minlength=1).max())


def padded_rows(receivers: Tensor, senders: Tensor, atoms: int, width: int) -> Tensor:
    """(atoms, width). Each row keeps the order in which its senders were given."""
    receivers, order = receivers.sort(stable=True)
    starts = torch.searchsorted(receivers, receivers)
    rows = senders.new_full((atoms, width), EMPTY)
    rows[receivers, torch.arange(len(order), device=order.device) - starts] = senders[order]
    return rows


def sections_by_element(
    batch: Batch, elements: Sequence[int], sel: Sequence[int] | None = None
) -> Topology:
    """The ghosts, and each element's padded rows: `sel` wide, or else as wide as they must be."""
    topology, senders = ghosts(batch, elements)
    for index in range(len(elements)):
        chosen = topology["types"][senders] == index
        receivers = batch.edges[0, chosen]
        needed = most_neighbours(receivers)
        width = sel[index] if sel else max(needed, 2)  # compilers specialise on sizes 0 and 1
        if needed > width:
            raise Unsupported(f"an atom has more neighbours than the checkpoint's sel = {sel}")
        rows = padded_rows(receivers, senders[chosen], len(batch.numbers), width)
        topology[f"neighbours_{index}"] = rows
    return topology


def nearest_first(rows: Tensor, extended: Tensor) -> Tensor:
    """For code that reads only the start of each row, as DPA-3's angles do."""
    positions = extended.detach()
    squares = (positions[rows.clamp(min=0)] - positions[: rows.shape[0], None]).square().sum(-1)
    return rows.gather(1, squares.masked_fill(rows == EMPTY, torch.inf).argsort(1))
