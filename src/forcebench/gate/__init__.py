"""No speed without a verdict: the callable that is timed, against a float64 reference."""

from dataclasses import replace

import torch
from torch import nn

from forcebench.gate.probe import Case, Probe
from forcebench.gate.reference import Reference
from forcebench.gate.resizing import resized
from forcebench.gate.task import Task
from forcebench.verify import tolerances
from forcebench.verify.comparison import FORCE_LOSS, Quantities, magnitudes, relative_errors, worst
from forcebench.verify.verdict import Inconclusive, Verdict, doubt_about
from forcebench.verify.weights import Weights, random_direction, stepped, using

_WEIGHT_UPDATE = 0.05  # relative; moves every quantity by far more than any tolerance


class Gate:
    """Checks `fast`, the prepared `model`. Time it on `probe` and `case`, between the two parts."""

    def __init__(
        self, task: Task, model: nn.Module, fast: nn.Module, reference: Reference, probe: Probe
    ) -> None:
        self.task, self.model, self.fast, self.reference = task, model, fast, reference
        self.probe = probe
        self.case = probe.case(fast)
        self.verdict = Verdict()

    def before_timing(self, live_weights: bool = True) -> None:
        moved = replace(self.probe, rattle=1)
        self._rattle_if_at_rest(moved)
        self._check_reference()
        self.check("reference", self.probe, self.case)
        if self.task.trains:
            self.verdict.checks.append("force_loss_alone")
        if live_weights and (weights := self.reference.weights):
            # Straight after a call on the same batch, when a stale cache would be believed.
            direction = random_direction(weights, self.probe.seed + 1)
            updated = stepped(weights, direction, _WEIGHT_UPDATE)
            self.check("weight_update", self.probe, self.case, updated)
        self.check("new_positions", moved)

    def after_timing(self, dynamic_shapes: bool = True) -> None:
        self.check("after_timing", self.probe, self.case)
        # Last, because a strategy may answer a new size with another graph than the one to time.
        if dynamic_shapes:
            other = self.probe.on(resized(self.probe.workload))
            self.check("another_atom_count", replace(other, rattle=1))

    def check(
        self,
        name: str,
        probe: Probe,
        case: Case | None = None,
        weights: Weights | None = None,
        keep: bool = True,
    ) -> None:
        """Run the subject and judge it. `keep=False` is for inputs that no other cell will have."""
        expected = self.reference.expected(probe, weights, keep)
        with using(self.model, weights or {}):
            self.judge(name, self.task.checked(self.fast, case or probe.case(self.fast)), expected)

    def judge(self, name: str, found: Quantities, expected: Quantities) -> None:
        lost = (key for key in expected if key not in found or not found[key].any())
        faults = dict.fromkeys(lost, "zero or missing where the reference is not")
        self.verdict.add(name, relative_errors(found, expected, self.probe.dtype), faults)

    def _rattle_if_at_rest(self, moved: Probe) -> None:
        here, nearby = (self.reference.expected(p)["forces"].norm() for p in (self.probe, moved))
        if here < tolerances.AT_REST * nearby:
            self.probe = replace(self.probe, rattle=2)
            self.case = self.probe.case(self.fast)
            self.verdict.checks.append("rattled")

    def _check_reference(self) -> None:
        reference, probe, verdict = self.reference, self.probe, self.verdict
        copies = reference.copies(probe)
        if copies > 1:
            verdict.checks.append("tiled_reference")

        differences = reference.difference_errors(probe)
        limit = tolerances.FINITE_DIFFERENCES
        verdict.checks.append("finite_differences")
        if failed := [f"{q} by {e:.1e}" for q, e in differences.items() if not e <= limit]:
            # Only a failure stands among the errors: a pass says how good the differences are.
            verdict.errors["finite_differences"] = worst(differences.values())
            verdict.tolerances["finite_differences"] = limit
            verdict.reason = (
                "the eager float64 model itself disagrees with finite differences: "
                + ", ".join(failed)
            )

        expected = reference.expected(probe)
        doubt = doubt_about(expected, ["forces", "stress", "hvp", FORCE_LOSS])
        if doubt and not verdict.reason:
            raise Inconclusive(doubt)
        rounding = reference.eager_errors(probe) if probe.dtype != torch.float64 else {}
        for quantity in magnitudes(expected):
            eager_error = rounding.get(quantity, 0.0)
            limit = tolerances.tolerance(quantity, probe.dtype, eager_error, copies)
            verdict.tolerances[quantity] = limit
