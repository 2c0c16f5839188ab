"""The model's own derivatives: each is finite, and is the slope of the level below it."""

from collections.abc import Callable
from functools import partial
from math import nan

import torch

from forcebench.checking.evaluation import Raised, losses, noise, outputs_of
from forcebench.checking.judging import UNRESOLVED, probing, record
from forcebench.checking.model_under_test import ModelUnderTest
from forcebench.checking.report import Finding
from forcebench.checking.structures import rattled
from forcebench.checking.suspects import first_nan
from forcebench.core.declared import trainable
from forcebench.core.frames import Frame
from forcebench.verify import tolerances
from forcebench.verify.comparison import FORCE_LOSS, WHOLE_LOSS, Quantities, largest, worst
from forcebench.verify.differences import Move, Slopes
from forcebench.verify.verdict import doubt_about
from forcebench.verify.weights import Weights, copy_of, using

GIVEN = "given structures"
_MOST_GROUPS = 8
# Float32's long steps can straddle a kink, and a structure nearby has its kinks elsewhere.
_MOST_TRIES = 3

Errors = tuple[dict[str, float], set[str]]  # with the keys of those that cannot decide


class DerivativeCheck:
    def __init__(self, tested: ModelUnderTest) -> None:
        self.tested, self.report = tested, tested.report
        self.limit = tolerances.slope_limit(tested.precision)
        self._may_keep_state = False

    def run(self) -> bool:
        """Whether the model can serve as a reference for the other probes."""
        tested = self.tested
        for probe, frames in tested.probes.for_derivatives(tested.is_local).items():
            with probing(self.report, probe, self._cuts):
                if not self._probe(probe, frames):
                    return False
        if "skewed cell" in tested.sound:
            with probing(self.report, "perfect crystal", self._cuts):
                self._finite("perfect crystal", [tested.probes.perfect()])
        return bool(tested.sound)

    def _cuts(self) -> str:
        return "" if self.tested.is_calculator else self.tested.suspects().cuts

    def _probe(self, probe: str, frames: list[Frame]) -> bool:
        tested, is_first = self.tested, not self.tested.first
        if not (claimed := self._finite(probe, frames)):
            return True
        if probe == GIVEN and self._is_at_rest(frames, claimed):
            self.report.notes.append(
                "The given structures are symmetric or relaxed, so their forces are mostly "
                "rounding. Their derivatives are finite; all else was checked on rattled ones."
            )
            if not (claimed := self._finite(probe, frames := rattled(frames))):
                return True
        tested.first, tested.sound[probe] = tested.first or claimed, frames
        cause = (
            "two calls on one structure give different energies. If that is dropout or noise "
            "for training, call model.eval() first."
        )
        if is_first:
            again = {"energy": tested.outputs(frames)["energy"]}
            if not tested.equal(probe, again, claimed, cause):
                return False
        self._judge(probe, frames, claimed, is_first)
        if is_first and doubt_about(claimed, ["forces"]):
            if self.report.ok:
                why = "the energy does not depend on the positions, so nothing could fail."
                self.report.findings.append(Finding("forces", probe, nan, 0.0, why, decided=False))
            return False
        return True

    def _finite(self, probe: str, frames: list[Frame]) -> Quantities | None:
        tested, batch = self.tested, self.tested.batch(frames)
        try:
            claimed = tested.expected(batch, tested.dtype, full=True)
        except Raised as raised:
            if raised.quantity != "forces" and not self.report.findings:
                # The first derivatives still get their verdict.
                self._judge(probe, frames, tested.outputs(frames), False)
            raise
        if spoilt := {key: nan for key, x in claimed.items() if not x.isfinite().all()}:
            cause = (
                "NaN or infinity. Look for a root, norm, angle or division at zero, also in the "
                "branch that `where` does not take, and in padding."
            ) + first_nan(lambda: tested.derivatives(tested.new, batch))
            record(self.report, probe, spoilt, lambda _: 0.0, lambda *_: cause)
            return None
        return claimed

    def _is_at_rest(self, frames: list[Frame], claimed: Quantities) -> bool:
        nearby = self.tested.outputs(rattled(frames))["forces"]
        return largest(claimed["forces"]) < tolerances.AT_REST * largest(nearby)

    def _judge(self, probe: str, frames: list[Frame], claimed: Quantities, apart: bool) -> None:
        """`apart` tries the parameters in groups even if all together pass."""
        tested = self.tested
        errors, unresolved = self._errors(frames, claimed, apart)
        if not self._may_keep_state and not self._all_right(errors, unresolved):
            self._may_keep_state = True  # from here on, a new copy makes each call
            errors, unresolved = self._errors(frames, claimed, apart)
        for seed in range(1, _MOST_TRIES):
            if unresolved and tested.first:
                nearby = rattled(frames, seed)
                there = tested.expected(tested.batch(nearby), tested.dtype, full=True)
                again, still = self._errors(nearby, there, apart)
                decided = unresolved & again.keys() - still
                errors, unresolved = errors | {k: again[k] for k in decided}, unresolved - decided
        record(
            self.report,
            probe,
            errors,
            lambda _: self.limit,
            partial(self._cause, "forces" in unresolved or errors.get("forces", 0) <= self.limit),
            dict.fromkeys(
                unresolved, UNRESOLVED + tested.suspects().roundings if unresolved else ""
            ),
        )

    def _all_right(self, errors: dict[str, float], unresolved: set[str]) -> bool:
        return not unresolved and all(error <= self.limit for error in errors.values())

    def _errors(self, frames: list[Frame], claimed: Quantities, apart: bool) -> Errors:
        """A quantity that is already known to be wrong costs no more calls."""
        tested, batch, wrong = self.tested, self.tested.batch(frames), self.report.wrong

        @torch.no_grad()
        def evaluate(move: Move, weights: Weights) -> Quantities:
            fast = tested.new() if self._may_keep_state else tested.used
            with using(fast, weights):
                return outputs_of(fast, move(batch.indexed(fast)))

        typical = tested.first or claimed
        slopes = Slopes(evaluate, batch, claimed, typical, tested.probes.seed, tested.precision)
        errors = {} if "forces" in wrong else slopes.along_positions(noise(batch.positions))
        if "stress" in claimed and "stress" not in wrong and batch.pbc.any():
            errors |= slopes.along_strain()
        unresolved = set(slopes.unresolved)
        names = [name for name in trainable(tested.used) if f"{FORCE_LOSS}/{name}" in claimed]
        if names and not {FORCE_LOSS, WHOLE_LOSS} <= set(wrong):
            weights = copy_of(tested.used, names)
            # Where the level below is wrong, nearly every tensor is, and naming each tells nothing.
            singly = self._may_keep_state and self._all_right(errors, set())
            along = partial(slopes.along_weights, weights, losses)
            groups = _groups(weights, claimed) if apart else [names]
            for group in groups:
                self._narrow(along, slopes, group, singly, (errors, unresolved))
        return errors, unresolved

    def _narrow(
        self,
        along: Callable[[list[str]], dict[str, float]],
        slopes: Slopes,
        names: list[str],
        singly: bool,
        into: Errors,
    ) -> None:
        """Halves a group of parameters that fails, down to the tensors at fault."""
        found = along(names)
        suffix = f"/{names[0]}" if len(names) == 1 else f"/{names[0]} and {len(names) - 1} like it"
        into[0].update({loss + suffix: error for loss, error in found.items()})
        into[1].update(loss + suffix for loss in found.keys() & slopes.unresolved)
        failing = [
            k for k, e in found.items() if k not in slopes.unresolved and not e <= self.limit
        ]
        if failing and len(names) > 1:
            for loss in failing:  # the error stands, but not under these tensors' names
                error = into[0].pop(loss + suffix)
                into[0][loss] = worst([error, into[0].get(loss, 0.0)])
            for half in (names[::2], names[1::2]) if singly else ():
                self._narrow(along, slopes, half, singly, into)

    def _cause(self, forces_are_right: bool, quantity: str, error: float) -> str:
        wrong = self.report.wrong
        if not forces_are_right or "forces" in wrong:
            cause = "non-conservative: the forces are not the gradient of the energy."
        elif quantity == "stress":
            cause = (
                "the stress is not the energy's slope under a strain. A term takes the cell or "
                "its volume as a constant, or a formula for the stress has a wrong sign or index."
            )
        elif quantity == "hvp" or "hvp" in wrong:
            cause = (
                "the forces are right, but their own derivative is not. Look for a backward pass "
                "that is once_differentiable or uses saved results, and for create_graph=False."
            )
        else:
            cause = "a parameter reaches the outputs by a path that autograd does not see."
            if not self.tested.takes_batches:
                cause += " Or the forces are taken without create_graph=True."
        return self.tested.suspects().blame(cause + self._cuts(), error)


def _groups(weights: Weights, claimed: Quantities) -> list[list[str]]:
    """Tensors that matter about equally, so that none is lost beside a larger one."""
    names = sorted(weights, key=lambda n: (claimed[f"{FORCE_LOSS}/{n}"] * weights[n]).norm().item())
    size = -(-len(names) // _MOST_GROUPS)
    return [names[start : start + size] for start in range(0, len(names), size)]
