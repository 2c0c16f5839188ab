"""From the energy's gradient in each edge's vector to forces and virials, in float64."""

import numpy as np
import torch
from torch import Tensor


def forces_from(gradients: Tensor, receivers: Tensor, senders: Tensor, atoms: int) -> Tensor:
    """(atoms, 3). A ghost's row belongs to its owner."""
    columns = (x.double() for x in gradients.unbind(1))
    return torch.stack([_sum(x, receivers, atoms) - _sum(x, senders, atoms) for x in columns], 1)


def virials_from(
    gradients: Tensor, vectors: Tensor, receivers: Tensor, senders: Tensor, atoms: int
) -> Tensor:
    """(atoms, 3, 3): the energy's derivative in the strain, with half of an edge's at each end."""
    virials = torch.empty(atoms, 3, 3, dtype=torch.float64, device="cpu")
    for a, b in zip(*np.triu_indices(3), strict=True):
        shares = (gradients[:, a] * vectors[:, b] + gradients[:, b] * vectors[:, a]).double() / 4
        total = _sum(shares, receivers, atoms) + _sum(shares, senders, atoms)
        virials[:, a, b] = virials[:, b, a] = total
    return virials


def _sum(values: Tensor, index: Tensor, rows: int) -> Tensor:
    return values.new_zeros(rows).scatter_add_(0, index, values)
