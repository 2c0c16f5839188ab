"""One prepared copy of the model, used for call after call, against new copies."""

from collections.abc import Callable
from functools import partial

import torch

from forcebench.checking.evaluation import Raised, copied, outputs_of
from forcebench.checking.judging import record
from forcebench.checking.model_under_test import ModelUnderTest
from forcebench.checking.report import Finding
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.frames import Frame
from forcebench.errors import Unsupported
from forcebench.preparing import prepare
from forcebench.verify.comparison import Quantities, by_quantity, relative_errors
from forcebench.verify.driver import verify
from forcebench.verify.tolerances import tolerance
from forcebench.verify.weights import Weights

REPEATED = "repeated calls"


class StrategyUnderTest:
    def __init__(self, tested: ModelUnderTest, strategy: str, dtype: torch.dtype) -> None:
        self.tested, self.report, self.dtype = tested, tested.report, dtype
        self.model = tested.model(dtype)
        self.fast = prepare(self.model, strategy, stress=tested.stress)
        self.forces_only = prepare(self.model, strategy)
        self.frames = next(iter(tested.sound.values()))
        self.differs = (
            f"{strategy} in {self.report.dtype} differs from a new copy of the model. "
            "Look for state that is kept between calls, for Python code that a trace freezes, "
            "and for sums that cancel or grow large."
        )

    def batch(self, frames: list[Frame] | None = None) -> Batch:
        return self.tested.batch(frames or self.frames, self.dtype)

    def outputs(self, batch: Batch) -> Quantities:
        try:
            with torch.no_grad():
                return outputs_of(self.forces_only, batch)
        except Unsupported as refusal:
            if not self.tested.is_calculator:
                raise
            self.tested.expected(batch, self.dtype, full=False)  # a new copy may decline too
            raise Raised("forces") from refusal.__cause__

    def forces(
        self, probe: str, batch: Batch, cause: str, weights: Weights | None = None
    ) -> Quantities:
        """A call as dynamics makes it. `weights` are those in which the model has changed."""
        before = copied(batch)
        self.judge(probe, found := self.outputs(batch), before, cause, weights)
        return found

    def training(
        self,
        probe: str,
        batch: Batch,
        cause: str,
        weights: Weights | None = None,
        between: Callable[[], object] = str,
    ) -> Quantities:
        """A call as training makes it."""
        before = copied(batch)
        found = self.tested.derivatives(lambda: self.fast, batch, between)
        self.judge(probe, found, before, cause, weights)
        changed = [
            name
            for name in TENSOR_FIELDS
            if not torch.equal(getattr(batch, name), getattr(before, name))
        ]
        if changed:
            why = f"the call changed batch.{changed[0]} in place."
            self.report.findings.append(Finding("inputs", probe, len(changed), 0.0, why))
        return found

    def judge(
        self, probe: str, found: Quantities, batch: Batch, cause: str, weights: Weights | None
    ) -> None:
        tested, full = self.tested, not found.keys() <= {"energy", "forces", "stress"}

        def eager(dtype: torch.dtype) -> Quantities:
            known = tested.expected(batch, dtype, full, weights)
            return known if full else {name: known[name] for name in {"forces", *found}}

        errors_from = partial(relative_errors, found, typical=tested.typical)
        if "forces" not in found:  # they give the energy its scale
            found = found | {"forces": eager(self.dtype)["forces"]}
        if tested.precision == torch.float64:
            sides = (lambda *_: found), (lambda _, trial: eager(trial.dtype))
            verdict = verify(probe, *sides, [batch], self.dtype, typical=tested.typical)
            errors, limits = verdict.entries, verdict.tolerances
        else:
            errors = relative_errors(
                found, eager(self.dtype), torch.float32, typical=tested.typical
            )
            limits = {name: tested.limit(name) for name in by_quantity(errors)}

        def explained(quantity: str, error: float) -> str:
            if self.dtype == torch.float32 != tested.precision:
                from_new = by_quantity(errors_from(eager(self.dtype), self.dtype))[quantity]
                if from_new <= tolerance(quantity, self.dtype):
                    return (
                        "low precision: the first call of a new copy in float32 is as far from "
                        "float64. Look for autocast, and for sums that cancel or grow large."
                    ) + tested.suspects(self.dtype).roundings
            # What is wrong without any provocation is wrong for that reason here too.
            return next((one.cause for one in self.report.failures if one.probe == REPEATED), cause)

        record(self.report, probe, errors, limits.__getitem__, explained)
