"""Right, wrong or cannot tell. Only the first counts as right."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from math import isfinite, isnan
from typing import Any

from forcebench.verify.comparison import Quantities, by_quantity, magnitudes, worst
from forcebench.verify.tolerances import BEYOND_DOUBT, FLOAT32_TIMES_EAGER, NEGLIGIBLE


class Wrong(RuntimeError):
    """The subject has failed in a way that leaves nothing more to check."""


class Inconclusive(RuntimeError):
    """Nothing could fail against the reference."""


class Outcome(Enum):
    RIGHT = "right"
    WRONG = "wrong"
    CANNOT_TELL = "cannot tell"


def outcome_of(error: float, limit: float, doubt: str | None = None) -> Outcome:
    if doubt:
        return Outcome.CANNOT_TELL
    return Outcome.RIGHT if error <= limit else Outcome.WRONG  # as is NaN


def is_resolved(error: float, limit: float, uncertainty: float) -> bool:
    """Whether an error that is only known to within `uncertainty` can still decide."""
    if error <= limit:
        return uncertainty <= limit
    return not error <= limit + BEYOND_DOUBT * uncertainty


def doubt_about(expected: Quantities, needed: Iterable[str]) -> str | None:
    """Why this reference can decide nothing, if it holds NaN or a `needed` quantity vanishes."""
    sizes = magnitudes(expected)
    for quantity, size in sizes.items():
        if not isfinite(size):
            return f"the reference for {quantity} holds NaN or infinity"
    for quantity in needed:
        if sizes.get(quantity, 1.0) < NEGLIGIBLE:
            return (
                f"the reference for {quantity} is too near zero to check anything against "
                f"(at most {sizes[quantity]:.0e})"
            )
    return None


@dataclass
class Verdict:
    """Each error is the worst over all checks; `reason` describes the first check that failed."""

    errors: dict[str, float] = field(default_factory=dict)
    tolerances: dict[str, float] = field(default_factory=dict)
    parameter_errors: dict[str, float] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)
    reason: str | None = None
    doubt: str | None = None
    entries: dict[str, float] = field(default_factory=dict)  # the errors of the last check
    reference_errors: dict[str, float] = field(default_factory=dict)  # in the candidate's dtype

    @property
    def outcome(self) -> Outcome:
        if self.reason:
            return Outcome.WRONG
        return Outcome.RIGHT if self.errors and not self.doubt else Outcome.CANNOT_TELL

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.RIGHT

    @property
    def may_be_rounding(self) -> bool:
        """Whether only the cap on the limits fails, as the reference errs about as much."""
        return all(
            error <= max(self.tolerances[x], FLOAT32_TIMES_EAGER * self.reference_errors.get(x, 0))
            for x, error in self.errors.items()
        )

    def add(
        self, check: str, errors: dict[str, float], faults: Mapping[str, str] | None = None
    ) -> None:
        """`errors` are by "quantity" or "quantity/parameter". `faults` says more about some."""
        self.entries = errors
        self.checks.append(check)
        self.errors = {
            quantity: worst([error, self.errors.get(quantity, 0.0)])
            for quantity, error in (self.errors | by_quantity(errors)).items()
        }
        for key, error in errors.items():
            if parameter := key.partition("/")[2]:
                before = self.parameter_errors.get(parameter, 0.0)
                self.parameter_errors[parameter] = worst([error, before])
        for quantity, error in by_quantity(errors).items():
            limit = self.tolerances[quantity]
            if not self.reason and outcome_of(error, limit, self.doubt) is Outcome.WRONG:
                key = next(
                    key
                    for key, each in errors.items()
                    if key.partition("/")[0] == quantity and (each == error or isnan(each))
                )
                if isnan(error):
                    fault = "NaN, infinite or of the wrong shape"
                elif faults and key in faults:
                    fault = faults[key]
                else:
                    fault = f"relative error {error:.1e}, above the limit of {limit:.1e}"
                self.reason = f"{key.replace('/', ' of ', 1)}: {fault} (check: {check})"

    def fields(self) -> dict[str, Any]:
        """As they stand in a record, where strict JSON has no NaN."""

        def strict(errors: dict[str, float]) -> dict[str, float | None]:
            return {name: error if isfinite(error) else None for name, error in errors.items()}

        return {
            "errors": strict(self.errors),
            "tolerances": {name: self.tolerances[name] for name in self.errors},
            "parameter_errors": strict(self.parameter_errors),
            "checks": self.checks,
        }
