"""A model under any strategy, as an ASE calculator."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator as ase_calculator
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.typing import NDArray
from torch import nn

from forcebench.core.batch import Batch
from forcebench.core.charges import stated_by
from forcebench.core.declared import cutoff_of, first_tensor, is_long_range, plain_model
from forcebench.core.derivatives import Outputs
from forcebench.core.frames import Frame
from forcebench.core.listing import Geometry, Listing
from forcebench.core.settings import require_positive
from forcebench.guard import ModelGuard
from forcebench.preparing import Prepared, prepare
from forcebench.preparing.eval_mode import InEvalMode
from forcebench.verify.comparison import relative_errors
from forcebench.verify.tolerances import SAME_CRYSTAL, TYPICAL_SHARE, tolerance
from forcebench.verify.verdict import doubt_about

_FAR = 64.0  # Å; from here on, float32 holds a coordinate no better than to 4e-6 Å
# A perfect crystal has no forces to measure rounding against. A share of these takes their place.
_TYPICAL = {"forces": 0.1 / TYPICAL_SHARE, "stress": 0.01 / TYPICAL_SHARE}  # eV and Å

_log = logging.getLogger("forcebench")


class _KeptList(NamedTuple):
    model: nn.Module
    batch: Batch
    listing: Listing
    cells: NDArray[np.float64]  # by which each atom was moved into the cell


class Calculator(ase_calculator.Calculator):
    """The model as it is at each call, in eval mode.

    With a `skin`, in Å, the neighbour list is kept until an atom has moved half of it.
    """

    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012

    def __init__(
        self,
        model: nn.Module,
        strategy: str = "auto",
        skin: float = 0.0,
        *,
        cuda_graphs: bool = False,
    ) -> None:
        super().__init__()
        require_positive("skin", skin, or_zero=True)
        self._model, self._skin = (model := plain_model(model)), skin
        build = partial(_without_and_with_stress, strategy=strategy, cuda_graphs=cuda_graphs)
        self._fast = InEvalMode(model, build, build(model))
        cutoff_of(model)
        self._stress = False
        self._guard: ModelGuard | None = None  # of the model that gave `results`
        self._kept: _KeptList | None = None
        self._takes_skin: bool | None = None  # until a list has had a pair in its skin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_guard": None, "_kept": None}

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """ASE knows of the atoms only, and not of their charge or of the model."""
        if changes := super().check_state(atoms, tol):
            return changes
        if stated_by(atoms) != stated_by(self.atoms):
            return ["info"]
        return [] if self._guard and self._guard.holds() else ["model"]

    def get_property(
        self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True
    ) -> Any:
        """Without atoms, ASE would not ask `check_state`."""
        return super().get_property(name, self.atoms if atoms is None else atoms, allow_calculation)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(ase_calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        self.results = {}
        if self._guard and not self._guard.holds():
            self._guard = self._kept = self._takes_skin = None
        has_stress = self.atoms.pbc.any() and self.atoms.cell.rank == 3
        # Whoever has had it once will ask again, after the forces of the same step.
        stress = bool(has_stress and (self._stress or "stress" in properties))
        with torch.inference_mode(False), torch.no_grad():
            try:
                outputs = self._outputs(self._fast()[stress], self.atoms)
            except BaseException:
                self._stress, self._kept = False, None  # either may be what the model refused
                raise
            if self._guard is None or self._guard.tensors() is None:
                self._guard = ModelGuard(self._model).remember()
        self._stress |= stress
        values = {name: value.double().cpu().numpy() for name, value in outputs.items()}
        energy = float(values["energy"][0])
        self.results = {"energy": energy, "free_energy": energy, "forces": values["forces"]}
        if "stress" in values and has_stress:
            self.results["stress"] = full_3x3_to_voigt_6_stress(values["stress"][0])

    def _outputs(self, fast: Prepared, atoms: Atoms) -> Outputs:
        batch, positions = self._batch(plain_model(fast), atoms)
        outputs, like = fast(batch), batch.positions
        if self._skin and self._takes_skin is None:
            exact = Batch.from_atoms(atoms, fast.cutoff, like.dtype, like.device)
            if len(exact.shifts) < len(batch.shifts):
                # A sum over images that is cut short only gains from further pairs.
                least = SAME_CRYSTAL if is_long_range(self._model) else 0.0
                self._takes_skin = _agree(outputs, fast(exact), least)
            if self._takes_skin is False:
                _log.warning(
                    "no skin is used, as the model gives weight to pairs beyond its cutoff"
                )
                self._kept = None
                return self._outputs(fast, atoms)
        if like.dtype == torch.float64 or not (away := _far_centre(atoms)).any():
            return outputs
        # Nearer to the origin the atoms keep their digits, but a model may feel where they are.
        if _agree(fast(batch.moved(like - like.new_tensor(away))), outputs):
            return fast(batch.moved(like.new_tensor(positions - away)))
        return outputs

    def _batch(self, model: nn.Module, atoms: Atoms) -> tuple[Batch, NDArray[np.float64]]:
        """With its positions in full. The list is checked here, where a GPU need not wait."""
        like, frame, cutoff = first_tensor(model), Frame.from_atoms(atoms), cutoff_of(model)
        kept, wraps = self._kept, like.dtype != torch.float64
        if kept and kept.model is model and kept.cells.shape == frame.positions.shape:
            now = Geometry.of([shifted := frame.shifted(kept.cells)])
            if (
                kept.listing.keeps_topology(now)
                and kept.listing.reach_at(now) >= cutoff
                and kept.batch.info == (stated_by(atoms),)
                and not (wraps and shifted.cells_away().any())  # all may have moved alike
            ):
                return kept.batch.moved(like.new_tensor(now.positions)), now.positions
        reach = cutoff if self._takes_skin is False else cutoff + self._skin
        cells = -frame.cells_away() * wraps
        batch = Batch.from_atoms(atoms, reach, like.dtype, like.device).on_fixed_list()
        now = Geometry.of([frame.shifted(cells)])
        listing = Listing(batch.edges, batch.shifts, now, reach, cutoff)
        self._kept = _KeptList(model, batch := batch.indexed(model), listing, cells)
        return batch, now.positions


def _without_and_with_stress(model: nn.Module, **arguments: Any) -> list[Prepared]:
    return [prepare(model, stress=stress, **arguments) for stress in (False, True)]


def _agree(found: Outputs, expected: Outputs, least: float = 0.0) -> bool | None:
    """None where there is nothing to compare, as with NaN."""
    dtype, wide = found["forces"].dtype, {name: x.cpu().double() for name, x in expected.items()}
    if doubt_about(wide, []):
        return None
    errors = relative_errors(found, wide, dtype, typical=_TYPICAL)
    return all(error <= max(tolerance(name, dtype), least) for name, error in errors.items())


def _far_centre(atoms: Atoms) -> NDArray[np.float64]:
    """In whole Å, along the axes that no periodic vector has, if the atoms lie far out on them."""
    lowest, highest = atoms.positions.min(0), atoms.positions.max(0)
    centre, is_open = np.round((lowest + highest) / 2), ~atoms.cell.array[atoms.pbc].any(0)
    return centre * is_open * (np.abs(centre) > np.maximum(_FAR, 2 * (highest - lowest)))
