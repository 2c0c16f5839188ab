"""The inputs of one step: described as a `Probe`, and turned into a `Case` for each model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch
from forcebench.core.declared import cutoff_of
from forcebench.core.derivatives import Outputs
from forcebench.systems.workload import Floats, Workload

_RATTLE = 0.04  # Å
_FORCE_TARGETS = 0.1  # eV/Å


@dataclass(frozen=True, eq=False)
class Case:
    batch: Batch
    sizes: Tensor  # atoms in each structure
    energy_targets: Tensor  # eV per atom
    force_targets: Tensor
    direction: Tensor  # of the Hessian-vector product


@dataclass(frozen=True, eq=False)
class Probe:
    """Every number in its cases is exact in `dtype`, and the same in each copy of a supercell.

    So a float64 reference gets the very inputs of a float32 subject, and what it finds on the base
    cell holds for the supercell.
    """

    workload: Workload
    dtype: torch.dtype
    device: torch.device
    seed: int
    skin: float = 0.0
    rattle: int = 0  # which random displacement to make once the list is built; 0 for none

    def on(self, workload: Workload) -> "Probe":
        """These settings on other structures. Also the way to round a new probe's own."""
        if workload.copies > 1 and all(len(frame.numbers) == 1 for frame in workload.base):
            workload = workload.expanded()  # a lone atom moves with its images, and feels no force
        return replace(self, workload=_rounded(workload, self.dtype), rattle=0)

    def on_base_cell(self) -> "Probe":
        return replace(self, workload=replace(self.workload, repeat=(1, 1, 1)))

    @property
    def key(self) -> str:
        return repr((self.workload.hash, self.dtype, self.seed, self.skin, self.rattle))

    def noise(self, purpose: int, scale: float = 1.0) -> Floats:
        """One normal vector per atom, in multiples of 2**-12."""
        workload = self.workload
        rng = np.random.default_rng([self.seed, purpose])
        values = rng.normal(scale=scale, size=(workload.atoms // workload.copies, 3))
        return _snapped(values, 2.0**-12)[workload.origin]

    def positions(self) -> Floats:
        listed = np.concatenate([frame.positions for frame in self.workload.frames])
        return listed + self.noise(10 + self.rattle, _RATTLE) if self.rattle else listed

    def case(self, model: nn.Module, dtype: torch.dtype | None = None, stale: bool = True) -> Case:
        """Build the neighbour list and the model's topology, with targets that are made up.

        A `stale` topology is from before the rattle. A reference has a new one, so that a topology
        which depends on the positions is caught.
        """
        dtype = dtype or self.dtype

        def tensor(values: Any) -> Tensor:
            return torch.tensor(values, dtype=self.dtype).to(self.device, dtype)

        frames = self.workload.frames
        batch = Batch.from_atoms(frames, cutoff_of(model) + self.skin, dtype, self.device)
        batch = batch.indexed(model) if stale else batch
        if self.rattle:
            batch = batch.on_fixed_list().moved(tensor(self.positions()))
        return Case(
            batch.indexed(model),
            sizes=tensor([len(frame.numbers) for frame in frames]),
            # Above any bound structure's energy, so that the residual does not cancel.
            energy_targets=tensor(np.random.default_rng(self.seed).uniform(2, 3, len(frames))),
            force_targets=tensor(self.noise(1, _FORCE_TARGETS)),
            direction=tensor(self.noise(2)),
        )


def loss_terms(outputs: Outputs, case: Case) -> tuple[Tensor, Tensor]:
    """Mean squared errors in energy per atom and in forces. A supercell has its base cell's."""
    return (
        nn.functional.mse_loss(outputs["energy"] / case.sizes, case.energy_targets),
        nn.functional.mse_loss(outputs["forces"], case.force_targets),
    )


def _rounded(workload: Workload, dtype: torch.dtype) -> Workload:
    def exact(values: Floats) -> Floats:
        if workload.copies == 1:
            return torch.tensor(values, dtype=dtype).double().numpy()
        return _snapped(values, grid)

    # Multiples of the last bit of the largest coordinate add up without rounding.
    reach = max(
        np.abs(frame.positions).max() + (workload.repeat @ np.abs(frame.cell)).max() + 1
        for frame in workload.base
    )
    grid = 2.0 ** np.floor(np.log2(reach)) * torch.finfo(dtype).eps
    base = [replace(f, positions=exact(f.positions), cell=exact(f.cell)) for f in workload.base]
    return replace(workload, base=tuple(base))


def _snapped(values: Floats, grid: float) -> Floats:
    return np.round(values / grid) * grid
