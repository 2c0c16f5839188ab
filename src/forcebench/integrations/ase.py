"""A model under any strategy, as an ASE calculator."""

from collections.abc import Sequence

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator as ase_calculator
from ase.stress import full_3x3_to_voigt_6_stress
from torch import nn

from forcebench.core.batch import Batch
from forcebench.core.declared import cutoff_of, first_tensor
from forcebench.core.settings import require_positive
from forcebench.preparing import prepare


class Calculator(ase_calculator.Calculator):
    """With a `skin`, in Å, the neighbour list is kept until an atom has moved half of it.

    The model must then give no weight to pairs beyond its cutoff.
    """

    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012

    def __init__(
        self,
        model: nn.Module,
        strategy: str = "compile",
        skin: float = 0.0,
        *,
        cuda_graphs: bool = False,
    ) -> None:
        super().__init__()
        require_positive("skin", skin, or_zero=True)
        self._fast = {
            stress: prepare(model, strategy, stress=stress, cuda_graphs=cuda_graphs)
            for stress in (False, True)
        }
        cutoff_of(model)
        self._model, self._skin = model, skin
        self._stress = False
        self._listed: tuple[Atoms, Batch] | None = None

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(ase_calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        has_stress = self.atoms.pbc.any() and self.atoms.cell.rank == 3
        # Whoever asked for it once will ask again, after the forces of the same step.
        self._stress |= "stress" in properties
        with torch.no_grad():
            outputs = self._fast[bool(self._stress and has_stress)](self._batch(self.atoms))
        values = {name: value.double().cpu().numpy() for name, value in outputs.items()}
        energy = float(values["energy"][0])
        self.results = {"energy": energy, "free_energy": energy, "forces": values["forces"]}
        if "stress" in values and has_stress:
            self.results["stress"] = full_3x3_to_voigt_6_stress(values["stress"][0])

    def _batch(self, atoms: Atoms) -> Batch:
        like = first_tensor(self._model)
        if self._listed is None or not self._still_holds(atoms, like, *self._listed):
            reach = cutoff_of(self._model) + self._skin
            batch = Batch.from_atoms(atoms, reach, like.dtype, like.device)
            self._listed = atoms.copy(), batch.indexed(self._model)
        return self._listed[1].moved(like.new_tensor(atoms.positions))

    def _still_holds(self, atoms: Atoms, like: torch.Tensor, then: Atoms, batch: Batch) -> bool:
        return bool(
            (batch.positions.dtype, batch.positions.device) == (like.dtype, like.device)
            and batch.cutoff == cutoff_of(self._model) + self._skin
            and np.array_equal(atoms.numbers, then.numbers)
            and np.array_equal(atoms.pbc, then.pbc)
            and np.array_equal(atoms.cell, then.cell)
            and np.linalg.norm(atoms.positions - then.positions, axis=1).max() <= self._skin / 2
        )
