"""PME's energy, forces and stress on a CPU, for fixed charges in one periodic cell."""

import math
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from forcebench.core.derivatives import Outputs
from forcebench.core.frames import Frame
from forcebench.core.listing import Geometry, Listing

from .frozen_mesh import Mesh
from .frozen_pairs import ClusterPairs

if TYPE_CHECKING:
    from .model import PME


class _Listed(NamedTuple):
    listing: Listing  # for its reach alone
    pairs: ClusterPairs
    charges: Tensor
    own_energy: float
    background: float  # times the volume


class FrozenPME:
    """It keeps its pairs while the `skin` lasts, and its mesh while the cell does."""

    def __init__(self, model: "PME", skin: float, coulomb: float) -> None:
        self._model, self._reach, self._coulomb = model, model.cutoff + skin, coulomb
        self._listed: _Listed | None = None
        self._mesh: Mesh | None = None

    def __call__(self, frame: Frame) -> Outputs:
        listed, cell = self._covering(frame), frame.cell
        if self._mesh is None or not np.array_equal(cell, self._mesh.cell):
            self._mesh = Mesh(self._model, cell.copy())
        near, far = listed.pairs(frame.positions, cell), self._mesh(frame.positions, listed.charges)
        energy, gradients, virial = map(add, near, far)
        background = listed.background / (volume := abs(np.linalg.det(cell)))
        outputs = {
            "energy": np.array([energy - listed.own_energy - background]),
            "forces": -gradients,
            "stress": (virial + background * np.eye(3))[None] / volume,
        }
        return {name: torch.from_numpy(self._coulomb * x) for name, x in outputs.items()}

    def _covering(self, frame: Frame) -> _Listed:
        model, now = self._model, Geometry.of([frame])
        kept = self._listed
        is_alike = kept and np.array_equal(now.numbers, kept.listing.geometry.numbers)
        if kept and is_alike and kept.listing.reach_at(now) >= model.cutoff:
            return kept
        frame.require_sound()
        charges = model.charges[model.species_of(torch.from_numpy(now.numbers))]
        self._listed = _Listed(
            Listing(torch.empty(0), torch.empty(0), now, self._reach, model.cutoff),
            ClusterPairs(frame, charges, self._reach, model.cutoff, model.smearing),
            charges,
            float(charges.double().square().sum()) / math.sqrt(2 * math.pi) / model.smearing,
            math.pi * (model.smearing * float(charges.double().sum())) ** 2,
        )
        return self._listed
