"""Declared outcomes: the `expect` lists of the configs, checked in both directions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from forcebench.errors import InputError
from forcebench.records import AXES, STATUSES
from forcebench.runner.catalog import options, unknown
from forcebench.runner.suites import GROUPS

_KEYS = ("when", "status", "reason", "optional")


@dataclass(frozen=True)
class Outcome:
    status: str = "ok"
    reason: str = ""
    optional: bool = False

    def covers(self, status: str, reason: str | None) -> bool:
        return status == self.status and self.reason.lower() in (reason or "").lower()

    def __str__(self) -> str:
        return f"{self.status} ({self.reason!r})" if self.reason else self.status


@dataclass(frozen=True)
class Declaration:
    """What a cell must end in, and what else it may end in on some machines."""

    required: Outcome = Outcome()
    allowed: tuple[Outcome, ...] = ()

    def expected(self, status: str, reason: str | None) -> str:
        """A record's `expected` field, which equals `status` only if all is as declared."""
        if any(outcome.covers(status, reason) for outcome in (self.required, *self.allowed)):
            return status
        # The declared status for another reason is a failure that nothing declares.
        return "ok" if status == self.required.status else self.required.status


def declaration(cell: Mapping[str, str], rules: Iterable[Any]) -> Declaration:
    outcomes = [outcome for rule in rules if (outcome := _matching(rule, cell))]
    required = next((outcome for outcome in outcomes if not outcome.optional), Outcome())
    return Declaration(required, tuple(outcome for outcome in outcomes if outcome.optional))


def _matching(rule: object, cell: Mapping[str, str]) -> Outcome | None:
    if not isinstance(rule, dict) or not isinstance(rule.get("when", {}), dict):
        raise InputError(f"a declared outcome is a mapping of {', '.join(_KEYS)}, not {rule!r}")
    for key in rule:
        if key not in _KEYS:
            raise unknown("key in a declared outcome:", key, _KEYS)
    outcome = Outcome(
        str(rule.get("status")), str(rule.get("reason") or ""), bool(rule.get("optional"))
    )
    if outcome.status not in STATUSES:
        raise unknown("status in a declared outcome:", outcome.status, STATUSES)
    if outcome.status == "error" and not outcome.reason:
        raise InputError(f"a declared error needs a reason, or it excuses every error: {rule}")
    if outcome.status == "ok" and outcome.reason:
        raise InputError(f"a declared ok has no reason: {rule}")
    matches = True
    for axis, listed in rule.get("when", {}).items():
        if axis not in AXES:
            raise unknown("axis in a declared outcome:", axis, AXES)
        choices = options(axis) if axis in GROUPS else ["float32", "float64"]
        names = listed if isinstance(listed, list) else [listed]
        for name in names:
            if name not in choices:
                raise unknown(f"{axis} in a declared outcome:", name, choices)
        matches = matches and cell[axis] in names
    return outcome if matches else None
