"""The model itself, in float64: its derivatives are slopes, and equal structures are equal."""

from contextlib import suppress
from functools import cached_property, partial

import torch
from torch import nn
from torch._dynamo.utils import counters

from forcebench.audit.copies import Copies
from forcebench.audit.evaluation import Raised, errors_of, evaluate, outputs_of
from forcebench.audit.judging import MOST_GRAPHS_FOR_SIZES, probing, recompiles, record
from forcebench.audit.report import Finding, Report
from forcebench.audit.scenes import Scene, Scenes, reversed_order, unwrapped
from forcebench.audit.slopes import Slopes
from forcebench.audit.suspects import Suspects, described, first_nan
from forcebench.batch import Batch
from forcebench.derivatives import checked_energy
from forcebench.errors import InputError, Unsupported
from forcebench.gate import tolerances
from forcebench.gate.comparison import largest, magnitudes
from forcebench.gate.reference import default_dtype
from forcebench.prepared import prepare
from forcebench.tasks import Quantities
from forcebench.tasks.train import FORCE_LOSS, trainable

BATCH_SIZES = (2, 3, 4, 5, 6, 7, 8, 16, 32)
_CUTOFF_OFFSET = 1e-7  # Å
# A truncated Ewald sum jumps by about 1e-5, and that is its accuracy and no fault.
_CUTOFF_JUMP = {"energy": 1e-4, "forces": 1e-3}


class ModelAudit:
    def __init__(self, copies: Copies, scenes: Scenes, report: Report) -> None:
        self.copies, self.scenes, self.report = copies, scenes, report
        self.stress = True
        self.sound: dict[str, Scene] = {}  # the scenes that gave finite numbers
        self._first: Quantities = {}

    @property
    def typical(self) -> dict[str, float]:
        return magnitudes(self._first)

    def new(self, dtype: torch.dtype = torch.float64) -> nn.Module:
        return prepare(self.copies.new(dtype), "eager", stress=self.stress)

    def batch(self, scene: Scene, dtype: torch.dtype = torch.float64) -> Batch:
        return Batch.from_atoms(scene, self.scenes.cutoff, dtype)

    def outputs(self, scene: Scene) -> Quantities:
        with default_dtype(torch.float64), torch.no_grad():
            return outputs_of(self.new(), self.batch(scene))

    def run(self) -> bool:
        """Whether the model can serve as the reference for a strategy."""
        with default_dtype(torch.float64):
            scenes = self.scenes.for_derivatives()
            self._try_out(scenes)
            self._count_own_graphs()
            for probe, scene in scenes.items():
                with probing(self.report, probe, lambda: self._suspects.cuts):
                    if not self._derivatives(probe, scene):
                        return False
            if not self.sound:
                return False
            for probe, check in (
                ("unwrapped positions", self._unwrapped),
                ("atoms in another order", self._reordered),
                ("batches of other sizes", self._batched),
                ("pair crossing the cutoff", self._cutoff),
            ):
                with probing(self.report, probe):
                    check(probe)
        return True

    def _try_out(self, scenes: dict[str, Scene]) -> None:
        """A model that cannot give one energy is bad input, and not a wrong derivative."""
        failures: list[Exception] = []
        for scene in scenes.values():
            model, batch = self.copies.new(), self.batch(scene)
            batch.positions.requires_grad_()
            batch.cell.requires_grad_()
            try:
                result = model(batch.moved(batch.positions.clone(), batch.cell.clone()))
            except Exception as error:
                failures.append(error)
                continue
            if isinstance(result, dict) and {"energy", "forces"} <= result.keys():
                self.stress, result = "stress" in result, result["energy"]
            if not isinstance(result, torch.Tensor):
                raise InputError("the model must return energies, or a dict of energy and forces")
            checked_energy(result, batch)
            if not self.stress:
                self.report.skipped["stress"] = "the model differentiates itself and gives none"
            if not trainable(model):
                self.report.skipped[FORCE_LOSS] = "the model has no parameter to train"
            self._watched = scene
            return
        raise InputError(
            f"the model does not run in float64 on atomic numbers {list(self.scenes.elements)}: "
            f"{described(failures[0])}"
        ) from failures[0]

    def _count_own_graphs(self) -> None:
        """First of all, because at its limit `torch.compile` falls back to eager for good."""
        with suppress(Exception):  # the probes say what is wrong
            growing = 0
            for size in range(2, MOST_GRAPHS_FOR_SIZES + 3):
                before = counters["stats"]["unique_graphs"]
                self.outputs(list(self._watched[:1]) * size)
                growing += counters["stats"]["unique_graphs"] > before
            if growing > MOST_GRAPHS_FOR_SIZES:
                self.report.findings.append(recompiles("batches of other sizes", growing))

    @cached_property
    def _suspects(self) -> Suspects:
        fast, batch = self.new(), self.batch(self._watched)
        return Suspects(lambda: fast(batch))

    def _derivatives(self, probe: str, scene: Scene) -> bool:
        """False if nothing more can be judged."""

        def run() -> Quantities:
            return evaluate(self.new, self.batch(scene))

        try:
            claimed, is_first = run(), not self._first
        except Raised as raised:
            if raised.quantity != "forces" and not self.report.findings:
                outputs = self.outputs(scene)  # the first derivatives still get their verdict
                self._against_slopes(probe, scene, outputs, outputs)
            raise
        if spoilt := {key: torch.nan for key, x in claimed.items() if not x.isfinite().all()}:
            cause = (
                "NaN or infinity. Look for a root, norm, angle or division at zero, also in the "
                f"branch that `where` does not take, and in padding.{first_nan(run)}"
            )
            record(self.report, probe, spoilt, lambda _: 0.0, lambda _: cause)
            return True
        self._first = self._first or claimed
        self.sound[probe] = scene
        if is_first and not self._repeats(probe, claimed, self.outputs(scene)):
            return False
        self._against_slopes(probe, scene, claimed, self._first)
        if is_first and self.typical["forces"] < tolerances.NEGLIGIBLE:
            if self.report.ok:
                why = "the energy does not depend on the positions, so nothing could fail."
                self.report.findings.append(Finding("forces", probe, torch.nan, 0.0, why))
            return False
        return True

    def _against_slopes(
        self, probe: str, scene: Scene, claimed: Quantities, typical: Quantities
    ) -> None:
        slopes = Slopes(self.new, self.batch(scene), claimed, typical)
        errors, limit = slopes.errors(claimed is typical), tolerances.FINITE_DIFFERENCES
        cause = partial(self._cause, errors["forces"] <= limit)
        record(self.report, probe, errors, lambda _: limit, cause)

    def _repeats(self, probe: str, first: Quantities, again: Quantities) -> bool:
        return self._equal(
            probe,
            {"energy": again["energy"]},
            first,
            "two calls on one structure give different energies. If that is dropout or noise "
            "for training, call model.eval() first.",
        )

    def _cause(self, forces_are_right: bool, quantity: str) -> str:
        suspects = self._suspects
        if not forces_are_right:
            cause = "non-conservative: the forces are not the gradient of the energy."
        elif quantity == "stress":
            cause = (
                "the stress is not the energy's slope under a strain. A term takes the cell or "
                "its volume as a constant, or a formula for the stress has a wrong sign or index."
            )
        elif quantity == "hvp" or self._has_failed("hvp"):
            cause = (
                "the forces are right, but their own derivative is not. Look for a backward pass "
                "that is once_differentiable or uses saved results, and for create_graph=False."
            )
        else:
            cause = "a parameter reaches the outputs by a path that autograd does not see."
        return cause + suspects.cuts + suspects.roundings

    def _has_failed(self, quantity: str) -> bool:
        return any(finding.quantity == quantity for finding in self.report.failures)

    def _equal(self, probe: str, found: Quantities, expected: Quantities, cause: str) -> bool:
        errors = errors_of(found, expected, self.typical, torch.float64)
        limit = tolerances.FLOAT64
        record(
            self.report, probe, errors, lambda _: limit, lambda _: cause + self._suspects.roundings
        )
        return all(error <= limit for error in errors.values())

    def _unwrapped(self, probe: str) -> None:
        crystal = self.scenes.crystal()
        cause = (
            "moving atoms by whole cells changes the result. An edge is sender + shift @ cell - "
            "receiver, with lattice vectors as rows: use batch.vectors()."
        )
        self._equal(probe, self.outputs([unwrapped(crystal)]), self.outputs([crystal]), cause)

    def _reordered(self, probe: str) -> None:
        cause = (
            "the result depends on the order of the atoms. Look for neighbours dropped past a "
            "fixed number, and for padding that is summed into one atom."
        )
        for frame in (self.scenes.molecule(), self.scenes.crowded()):
            with probing(self.report, probe):
                found = self.outputs([reversed_order(frame)])
                found["forces"] = found["forces"].flip(0)
                self._equal(probe, found, self.outputs([frame]), cause)

    def batches(self) -> list[Scene]:
        periodic = "skewed cell" in self.sound
        make = self.scenes.crystal if periodic else self.scenes.molecule
        frames = [make(2 + variant % 3, variant) for variant in range(4)]
        return [[frames[place % 4] for place in range(size)] for size in BATCH_SIZES]

    def _batched(self, probe: str) -> None:
        batches = self.batches()
        alone = {frame: self.outputs([frame]) for frame in dict.fromkeys(batches[-1])}
        for scene in batches:
            found = self.outputs(scene)
            expected = {name: torch.cat([alone[frame][name] for frame in scene]) for name in found}
            cause = (
                f"a structure gives another result in a batch of {len(scene)} than alone. Look "
                "for a sum, mean or cell that is shared by the batch, and for a guessed axis."
            )
            if not self._equal(probe, found, expected, cause):
                return

    def _cutoff(self, probe: str) -> None:
        if "batch of molecules" not in self.sound:
            raise Unsupported("the model gave no result for molecules")
        inside, outside = (
            self.outputs([self.scenes.at_cutoff(side * _CUTOFF_OFFSET)]) for side in (-1, 1)
        )
        scale = max(largest(inside["forces"]), self.typical["forces"])
        errors = {name: largest(inside[name] - outside[name]) / scale for name in _CUTOFF_JUMP}
        cause = (
            "it jumps as a pair crosses the cutoff. Every term of a pair needs an envelope whose "
            "value and slope are zero there, biases and neighbour counts included."
        )
        record(self.report, probe, errors, _CUTOFF_JUMP.__getitem__, lambda _: cause)
