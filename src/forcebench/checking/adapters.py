"""Ways in for what cannot take a `Batch`: a model with its own inputs, and an ASE calculator."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from numbers import Real
from typing import Any, Self, TypeGuard

import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from torch import nn

from forcebench.checking.suspects import described
from forcebench.core.batch import Batch
from forcebench.core.declared import is_long_range
from forcebench.core.derivatives import Outputs
from forcebench.errors import InputError, Unsupported

# Sizes the probes of a calculator that names no cutoff, in Å.
_USUAL_CUTOFF = 5.0


class AtomsModel(nn.Module, ABC):
    """For `check`: a model that builds its own inputs from `ase.Atoms`, and gives its own forces.

    A subclass sets `cutoff`, holds the network as a submodule, and defines `predict`.
    """

    @abstractmethod
    def predict(self, structures: list[Atoms]) -> Mapping[str, Any]:
        """`energy` (structures,), `forces` (atoms, 3) and perhaps `stress` (structures, 3, 3)."""

    def forward(self, batch: Batch) -> Outputs:
        numbers, owners, positions, cells, pbc = (
            tensor.detach().cpu().numpy()
            for tensor in (batch.numbers, batch.structure, batch.positions, batch.cell, batch.pbc)
        )
        structures = [
            Atoms(numbers[owners == n], positions[owners == n], cell=cells[n], pbc=pbc[n])
            for n in range(len(cells))
        ]
        found = self.predict(structures)
        if not isinstance(found, Mapping) or not {"energy", "forces"} <= found.keys():
            raise InputError("predict() must return a dict with `energy` and `forces`")
        return {name: torch.as_tensor(value) for name, value in found.items()}


def is_calculator(thing: object) -> TypeGuard[BaseCalculator]:
    is_atoms = isinstance(thing, Atoms | type)
    return not is_atoms and all(hasattr(thing, f"get_{x}") for x in ("potential_energy", "forces"))


class CalculatorModel(AtomsModel):
    def __init__(self, calculator: BaseCalculator) -> None:
        super().__init__()
        cutoff = getattr(calculator, "cutoff", None)
        self.knows_cutoff = isinstance(cutoff, Real) and float(cutoff) > 0
        self.cutoff = cutoff if self.knows_cutoff else _USUAL_CUTOFF
        self.long_range = is_long_range(calculator)
        self._held, self._atoms = _Held(calculator), Atoms()

    def predict(self, structures: list[Atoms]) -> Mapping[str, Any]:
        try:
            each = [self._results(atoms) for atoms in structures]
        except Exception as error:  # a calculator has no other way to decline a structure
            raise Unsupported(f"it raises {described(error).rstrip('.')}") from error
        return {name: np.concatenate([one[name] for one in each], dtype=float) for name in each[0]}

    def _results(self, wanted: Atoms) -> dict[str, Any]:
        # One object is changed in place for as long as it can be, as dynamics and optimisers do.
        if len(self._atoms) != len(wanted):
            self._atoms = wanted
        atoms, calculator = self._atoms, self._held.calculator
        atoms.numbers[:], atoms.positions[:] = wanted.numbers, wanted.positions
        atoms.cell[:], atoms.pbc[:] = wanted.cell.array, wanted.pbc
        if atoms.calc is not calculator:
            atoms.calc = calculator
        has = getattr(calculator, "implemented_properties", ())
        found = {"forces": atoms.get_forces()}
        # With smeared occupations, the forces are the free energy's slope.
        free = "free_energy" in getattr(calculator, "results", ())
        found["energy"] = np.ravel(atoms.get_potential_energy(force_consistent=free))
        if "stress" in has:
            stress = atoms.get_stress(voigt=False) if atoms.pbc.any() else np.zeros((3, 3))
            found["stress"] = stress[None]
        return found


class _Held:
    """Keeps a calculator out of the module tree, and shares it if it cannot be copied."""

    def __init__(self, calculator: BaseCalculator) -> None:
        self.calculator: Any = calculator

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        try:
            return type(self)(copy.deepcopy(self.calculator))
        except Exception:
            return self
