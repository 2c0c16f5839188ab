"""A model under any strategy, as an ASE calculator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator as ase_calculator
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.typing import NDArray
from torch import nn

from forcebench.core.charges import stated_by
from forcebench.core.declared import atoms_for_layers, cutoff_of, first_tensor, offered, plain_model
from forcebench.core.derivatives import Outputs
from forcebench.core.frames import Frame
from forcebench.core.progress import say
from forcebench.core.settings import require_positive
from forcebench.core.skin import SkinList
from forcebench.errors import InputError, Unavailable, Unsupported
from forcebench.frozen import Frozen, freeze, freeze_periodic
from forcebench.frozen.structures import evaluated
from forcebench.guard import ModelGuard
from forcebench.preparing import Prepared, prepare
from forcebench.preparing.eval_mode import InEvalMode
from forcebench.verify.comparison import relative_errors
from forcebench.verify.tolerances import TYPICAL_SHARE, tolerance
from forcebench.verify.verdict import doubt_about

_FAR = 64.0  # Å; from here on, float32 holds a coordinate no better than to 4e-6 Å
# A perfect crystal has no forces to measure rounding against. A share of these takes their place.
_TYPICAL = {"forces": 0.1 / TYPICAL_SHARE, "stress": 0.01 / TYPICAL_SHARE}  # eV and Å

_PER_ATOM = {"energies", "stresses"}  # where the model runs layer by layer
_NEEDED = {
    "stress": "a periodic structure with three cell vectors",
    "energies": "a model that runs layer by layer, under `auto` on a CPU",
    "stresses": "a periodic cell, and a model that runs layer by layer, under `auto` on a CPU",
}

# From a structure and the names of the properties that are wanted.
Evaluator = Callable[[Atoms, set[str]], Outputs]


class Calculator(ase_calculator.Calculator):
    """The model as it is at each call, in eval mode.

    The neighbour list reaches `skin` Å beyond the cutoff, and is kept while it holds every pair.
    The model sees only those within its cutoff.
    """

    implemented_properties = ["energy", "free_energy", "forces", "stress", *sorted(_PER_ATOM)]  # noqa: RUF012

    def __init__(
        self,
        model: nn.Module,
        strategy: str = "auto",
        skin: float = 0.5,
        *,
        cuda_graphs: bool = False,
    ) -> None:
        super().__init__()
        require_positive("skin", skin, or_zero=True)
        self._model = model = plain_model(model)
        self._list, self._may_freeze = SkinList(skin), strategy == "auto" and not cuda_graphs
        build = partial(_without_and_with_stress, strategy=strategy, cuda_graphs=cuda_graphs)
        self._fast = InEvalMode(model, build, build(model))
        cutoff_of(model)
        self._wanted: set[str] = set()  # whoever has had a property will ask for it again
        self._guard: ModelGuard | None = None  # of the model that gave `results`
        self._evaluator: Evaluator | None = None
        self._said: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_guard": None, "_evaluator": None, "_list": SkinList(self._list.skin)}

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
        atoms = self.atoms if atoms is None else atoms
        try:
            return super().get_property(name, atoms, allow_calculation)
        except ase_calculator.PropertyNotImplementedError as error:
            if name in _NEEDED:
                error.args = (f"`{name}` needs {_NEEDED[name]}",)
            raise

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(ase_calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        self.results = {}
        if not len(self.atoms):
            raise InputError("a structure needs at least one atom")
        has_stress = self.atoms.pbc.any() and self.atoms.cell.rank == 3
        absent = set() if has_stress else {"stress", "stresses"}
        wanted, self._wanted = self._wanted.union(properties), set()  # the model may refuse one
        with torch.inference_mode(False), torch.no_grad():
            if not (self._guard and self._guard.holds()):
                self._guard = self._evaluator = None
            if len(self.atoms) < atoms_for_layers(self._model) and not wanted & _PER_ATOM:
                outputs = self._by_strategy(self.atoms, wanted - absent)
            else:
                self._evaluator = self._evaluator or self._fastest()
                outputs = self._evaluator(self.atoms, wanted - absent)
            if self._guard is None or self._guard.tensors() is None:
                self._guard = ModelGuard(self._model).remember()
        self._wanted = wanted
        found = {
            name: x.double().cpu().numpy() for name, x in outputs.items() if name not in absent
        }
        energy = float(found["energy"][0])
        self.results = {"energy": energy, "free_energy": energy, "forces": found["forces"]}
        if "stress" in found:
            self.results["stress"] = full_3x3_to_voigt_6_stress(found["stress"][0])
        if "energies" in found:
            self.results["energies"] = found["energies"]
        if "stresses" in found:
            self.results["stresses"] = full_3x3_to_voigt_6_stress(found["stresses"])

    def _fastest(self) -> Evaluator:
        """For the model as it is now."""
        model, name = self._model, type(self._model).__name__
        if not (self._may_freeze and first_tensor(model).is_cpu):
            return self._by_strategy
        try:
            if offered(model, "layers_for_simulation"):
                evaluator = partial(self._by_layers, freeze(model))
                self._say(f"auto runs {name} layer by layer, on frozen weights")
                return evaluator
            if offered(model, "periodic_simulation"):
                return partial(self._if_periodic, freeze_periodic(model, self._list.skin))
        except (Unsupported, Unavailable, InputError) as reason:
            self._say(f"auto runs {name} as a whole: {reason}")
        return self._by_strategy

    def _by_layers(self, frozen: Frozen, atoms: Atoms, wanted: set[str]) -> Outputs:
        return evaluated(frozen, Frame.from_atoms(atoms), self._list, "stresses" in wanted)

    def _if_periodic(
        self, simulation: Callable[[Frame], Outputs], atoms: Atoms, wanted: set[str]
    ) -> Outputs:
        if not atoms.pbc.all():
            return self._by_strategy(atoms, wanted)
        self._say(f"auto runs {type(self._model).__name__} on frozen weights")
        return simulation(Frame.from_atoms(atoms))

    def _say(self, line: str) -> None:
        if line != self._said:
            say(line)
        self._said = line

    def _by_strategy(self, atoms: Atoms, wanted: set[str]) -> Outputs:
        fast, frame = self._fast()["stress" in wanted], Frame.from_atoms(atoms)
        batch, positions = self._list.batch(frame, cutoff_of(fast), first_tensor(fast))
        batch.info = (stated_by(atoms),)
        outputs, like = fast(batch), batch.positions
        if like.dtype == torch.float64 or not (away := _far_centre(atoms)).any():
            return outputs
        # Nearer to the origin the atoms keep their digits, but a model may feel where they are.
        if _agree(fast(batch.moved(like - like.new_tensor(away))), outputs):
            return fast(batch.moved(like.new_tensor(positions - away)))
        return outputs


def _without_and_with_stress(model: nn.Module, **arguments: Any) -> list[Prepared]:
    return [prepare(model, stress=stress, **arguments) for stress in (False, True)]


def _agree(found: Outputs, expected: Outputs) -> bool:
    dtype, wide = found["forces"].dtype, {name: x.cpu().double() for name, x in expected.items()}
    errors = relative_errors(found, wide, dtype, typical=_TYPICAL)
    are_right = (error <= tolerance(name, dtype) for name, error in errors.items())
    return not doubt_about(wide, []) and all(are_right)


def _far_centre(atoms: Atoms) -> NDArray[np.float64]:
    """In whole Å, along the axes that no periodic vector has, if the atoms lie far out on them."""
    lowest, highest = atoms.positions.min(0), atoms.positions.max(0)
    centre, is_open = np.round((lowest + highest) / 2), ~atoms.cell.array[atoms.pbc].any(0)
    return centre * is_open * (np.abs(centre) > np.maximum(_FAR, 2 * (highest - lowest)))
