"""The model itself, in float64: its derivatives are slopes, and equal structures are equal."""

from contextlib import suppress
from functools import cached_property, partial

import torch
from torch import nn

from forcebench._torch.tracing import dynamo_graphs
from forcebench.checking.evaluation import Raised, evaluate, losses, noise, outputs_of
from forcebench.checking.judging import MOST_GRAPHS_FOR_SIZES, probing, recompiles, record
from forcebench.checking.report import Finding, Report
from forcebench.checking.structures import ProbeStructures, reversed_order, unwrapped
from forcebench.checking.suspects import Suspects, described, first_nan
from forcebench.core.batch import Batch
from forcebench.core.declared import trainable
from forcebench.core.derivatives import checked_energy
from forcebench.core.frames import Frame
from forcebench.errors import InputError, Unsupported
from forcebench.preparing import prepare
from forcebench.verify import tolerances
from forcebench.verify.comparison import (
    FORCE_LOSS,
    Quantities,
    largest,
    magnitudes,
    relative_errors,
)
from forcebench.verify.copies import Copies
from forcebench.verify.differences import Move, Slopes
from forcebench.verify.reference import default_dtype
from forcebench.verify.verdict import doubt_about
from forcebench.verify.weights import Weights, assign, copy_of

BATCH_SIZES = (2, 3, 4, 5, 6, 7, 8, 16, 32)
_CUTOFF_OFFSET = 1e-7  # Å


class ModelCheck:
    def __init__(self, copies: Copies, probes: ProbeStructures, report: Report) -> None:
        self.copies, self.probes, self.report = copies, probes, report
        self.stress = True
        self.sound: dict[str, list[Frame]] = {}  # the probes that gave finite numbers
        self._first: Quantities = {}

    @property
    def typical(self) -> dict[str, float]:
        return magnitudes(self._first)

    def new(self, dtype: torch.dtype = torch.float64) -> nn.Module:
        return prepare(self.copies.new(dtype), "eager", stress=self.stress)

    def batch(self, frames: list[Frame], dtype: torch.dtype = torch.float64) -> Batch:
        return Batch.from_atoms(frames, self.probes.cutoff, dtype)

    def outputs(self, frames: list[Frame]) -> Quantities:
        with default_dtype(torch.float64), torch.no_grad():
            return outputs_of(self.new(), self.batch(frames))

    def run(self) -> bool:
        """Whether the model can serve as the reference for a strategy."""
        with default_dtype(torch.float64):
            probes = self.probes.for_derivatives()
            self._try_out(probes)
            self._count_own_graphs()
            for probe, frames in probes.items():
                with probing(self.report, probe, lambda: self._suspects.cuts):
                    if not self._derivatives(probe, frames):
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

    def _try_out(self, probes: dict[str, list[Frame]]) -> None:
        """A model that cannot give one energy is bad input, and not a wrong derivative."""
        failures: list[Exception] = []
        for frames in probes.values():
            model, batch = self.copies.new(), self.batch(frames)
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
            self._watched = frames
            return
        raise InputError(
            f"the model does not run in float64 on atomic numbers {list(self.probes.elements)}: "
            f"{described(failures[0])}"
        ) from failures[0]

    def _count_own_graphs(self) -> None:
        """First of all, because at its limit `torch.compile` falls back to eager for good."""
        with suppress(Exception):  # the probes say what is wrong
            growing = 0
            for size in range(2, MOST_GRAPHS_FOR_SIZES + 3):
                before = dynamo_graphs()
                self.outputs(list(self._watched[:1]) * size)
                growing += dynamo_graphs() > before
            if growing > MOST_GRAPHS_FOR_SIZES:
                self.report.findings.append(recompiles("batches of other sizes", growing))

    @cached_property
    def _suspects(self) -> Suspects:
        fast, batch = self.new(), self.batch(self._watched)
        return Suspects(lambda: fast(batch))

    def _derivatives(self, probe: str, frames: list[Frame]) -> bool:
        """False if nothing more can be judged."""

        def run() -> Quantities:
            return evaluate(self.new, self.batch(frames))

        try:
            claimed, is_first = run(), not self._first
        except Raised as raised:
            if raised.quantity != "forces" and not self.report.findings:
                outputs = self.outputs(frames)  # the first derivatives still get their verdict
                self._against_slopes(probe, frames, outputs, outputs)
            raise
        if spoilt := {key: torch.nan for key, x in claimed.items() if not x.isfinite().all()}:
            cause = (
                "NaN or infinity. Look for a root, norm, angle or division at zero, also in the "
                f"branch that `where` does not take, and in padding.{first_nan(run)}"
            )
            record(self.report, probe, spoilt, lambda _: 0.0, lambda _: cause)
            return True
        self._first = self._first or claimed
        self.sound[probe] = frames
        if is_first and not self._repeats(probe, claimed, self.outputs(frames)):
            return False
        self._against_slopes(probe, frames, claimed, self._first)
        if is_first and doubt_about(claimed, ["forces"]):
            if self.report.ok:
                why = "the energy does not depend on the positions, so nothing could fail."
                self.report.findings.append(Finding("forces", probe, torch.nan, 0.0, why))
            return False
        return True

    def _against_slopes(
        self, probe: str, frames: list[Frame], claimed: Quantities, typical: Quantities
    ) -> None:
        batch, limit, model = self.batch(frames), tolerances.FINITE_DIFFERENCES, self.new()

        @torch.no_grad()
        def on_a_new_copy(move: Move, weights: Weights) -> Quantities:
            assign(fast := self.new(), weights)
            return outputs_of(fast, move(batch.indexed(fast)))

        slopes = Slopes(on_a_new_copy, batch, claimed, typical)
        errors = slopes.along_positions(noise(batch.positions))
        if "stress" in claimed and batch.pbc.any():
            errors |= slopes.along_strain()
        if (weights := copy_of(model, list(trainable(model)))) and "hvp" in claimed:
            errors |= (together := slopes.along_weights(weights, losses))
            # After the first probe, the tensors are tried one by one only if their sum fails.
            if claimed is typical or not max(together.values()) <= limit:
                for name in weights:
                    alone = slopes.along_weights(weights, losses, name)
                    errors |= {f"{loss}/{name}": error for loss, error in alone.items()}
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
        errors = relative_errors(found, expected, torch.float64, typical=self.typical)
        errors = {key: errors[key] for key in found}
        limit = tolerances.FLOAT64
        record(
            self.report, probe, errors, lambda _: limit, lambda _: cause + self._suspects.roundings
        )
        return all(error <= limit for error in errors.values())

    def _unwrapped(self, probe: str) -> None:
        crystal = self.probes.crystal()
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
        for frame in (self.probes.molecule(), self.probes.crowded()):
            with probing(self.report, probe):
                found = self.outputs([reversed_order(frame)])
                found["forces"] = found["forces"].flip(0)
                self._equal(probe, found, self.outputs([frame]), cause)

    def batches(self) -> list[list[Frame]]:
        periodic = "skewed cell" in self.sound
        make = self.probes.crystal if periodic else self.probes.molecule
        frames = [make(2 + variant % 3, variant) for variant in range(4)]
        return [[frames[place % 4] for place in range(size)] for size in BATCH_SIZES]

    def _batched(self, probe: str) -> None:
        batches = self.batches()
        alone = {frame: self.outputs([frame]) for frame in dict.fromkeys(batches[-1])}
        for frames in batches:
            found = self.outputs(frames)
            expected = {name: torch.cat([alone[frame][name] for frame in frames]) for name in found}
            cause = (
                f"a structure gives another result in a batch of {len(frames)} than alone. Look "
                "for a sum, mean or cell that is shared by the batch, and for a guessed axis."
            )
            if not self._equal(probe, found, expected, cause):
                return

    def _cutoff(self, probe: str) -> None:
        if "batch of molecules" not in self.sound:
            raise Unsupported("the model gave no result for molecules")
        inside, outside = (
            self.outputs([self.probes.at_cutoff(side * _CUTOFF_OFFSET)]) for side in (-1, 1)
        )
        limits = tolerances.CUTOFF_JUMP
        scale = max(largest(inside["forces"]), self.typical["forces"])
        errors = {name: largest(inside[name] - outside[name]) / scale for name in limits}
        cause = (
            "it jumps as a pair crosses the cutoff. Every term of a pair needs an envelope whose "
            "value and slope are zero there, biases and neighbour counts included."
        )
        record(self.report, probe, errors, limits.__getitem__, lambda _: cause)
