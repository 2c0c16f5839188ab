"""A frozen model on one whole structure."""

import numpy as np
import torch

from forcebench.core.derivatives import Outputs
from forcebench.core.frames import Frame
from forcebench.core.skin import SkinList
from forcebench.frozen.driver import Frozen
from forcebench.frozen.forces import forces_from, virials_from

_EDGES_AT_ONCE = 2**16


def evaluated(frozen: Frozen, frame: Frame, neighbours: SkinList, stresses: bool) -> Outputs:
    """As a strategy gives them, with each atom's `energies` and, if asked for, its `stresses`."""
    species, atoms = frozen.species(frame.numbers), len(frame.numbers)
    order, *ends, vectors = neighbours.edges(frame, frozen.cutoff, frozen.dtype)
    receivers, senders = ends
    energies, gradients = frozen(species[order], atoms, receivers, senders, vectors)
    by_atom = {
        "energies": energies + frozen.offset / atoms,
        "forces": forces_from(gradients, receivers, senders, atoms),
    }
    volume = abs(float(np.linalg.det(frame.cell)))
    per_volume = 1 / volume if volume and frame.pbc.any() else 0.0
    if stresses:
        virials = virials_from(gradients, vectors, receivers, senders, atoms)
        by_atom["stresses"] = virials * per_volume
    parts = zip(gradients.split(_EDGES_AT_ONCE), vectors.split(_EDGES_AT_ONCE), strict=True)
    virial = torch.stack([x.double().T @ y.double() for x, y in parts]).sum(0, keepdim=True)
    outputs = {name: torch.empty_like(x).index_copy_(0, order, x) for name, x in by_atom.items()}
    energy = outputs["energies"].sum(0, keepdim=True)
    return outputs | {"energy": energy, "stress": (virial + virial.mT) * (per_volume / 2)}
