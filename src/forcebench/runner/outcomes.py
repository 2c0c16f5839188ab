"""Declared outcomes: the `expect` lists of the configs, checked in both directions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from forcebench.errors import InputError
from forcebench.records import AXES, STATUSES
from forcebench.runner.catalog import options, unknown
from forcebench.runner.suites import GROUPS

_KEYS = ("when", "status", "reason", "optional")
_TORCH_KEYS = ("torch", "torch_build")


@dataclass(frozen=True)
class Outcome:
    status: str = "ok"
    reason: str = ""
    optional: bool = False
    # Where it holds: a range of torch's versions, and the starts of its commits' hashes.
    versions: SpecifierSet | None = None
    builds: tuple[str, ...] = ()

    def holds_on(self, torch: str | None, build: str | None) -> bool:
        if self.builds and not (build or "").startswith(self.builds):
            return False
        try:
            # A nightly or a source build counts as the release that it leads to.
            return self.versions is None or Version(torch or "").base_version in self.versions
        except InvalidVersion:
            return False

    def covers(self, status: str, reason: str | None) -> bool:
        return status == self.status and self.reason.lower() in (reason or "").lower()

    def __str__(self) -> str:
        return f"{self.status} ({self.reason!r})" if self.reason else self.status


@dataclass(frozen=True)
class Declaration:
    """What a cell must end in, and what else it may end in on some machines."""

    outcomes: tuple[Outcome, ...] = ()
    torch: str | None = None
    torch_build: str | None = None

    def under(self, environment: Mapping[str, Any]) -> "Declaration":
        """The same for the torch of a record. Before that, outcomes that name one do not hold."""
        return Declaration(self.outcomes, environment.get("torch"), environment.get("torch_build"))

    @property
    def required(self) -> Outcome:
        return next((outcome for outcome in self._holding() if not outcome.optional), Outcome())

    def _holding(self) -> list[Outcome]:
        return [one for one in self.outcomes if one.holds_on(self.torch, self.torch_build)]

    def expected(self, status: str, reason: str | None) -> str:
        """A record's `expected` field, which equals `status` only if all is as declared."""
        allowed = (outcome for outcome in self._holding() if outcome.optional)
        if any(outcome.covers(status, reason) for outcome in (self.required, *allowed)):
            return status
        # The declared status for another reason is a failure that nothing declares.
        return "ok" if status == self.required.status else self.required.status


def declaration(cell: Mapping[str, str], rules: Iterable[Any]) -> Declaration:
    return Declaration(tuple(outcome for rule in rules if (outcome := _matching(rule, cell))))


def _matching(rule: object, cell: Mapping[str, str]) -> Outcome | None:
    if not isinstance(rule, dict) or not isinstance(rule.get("when", {}), dict):
        raise InputError(f"a declared outcome is a mapping of {', '.join(_KEYS)}, not {rule!r}")
    for key in rule:
        if key not in _KEYS:
            raise unknown("key in a declared outcome:", key, _KEYS)
    when = dict(rule.get("when", {}))
    outcome = Outcome(
        str(rule.get("status")),
        str(rule.get("reason") or ""),
        bool(rule.get("optional")),
        _versions(when.pop("torch")) if "torch" in when else None,
        _builds(when.pop("torch_build")) if "torch_build" in when else (),
    )
    if outcome.status not in STATUSES:
        raise unknown("status in a declared outcome:", outcome.status, STATUSES)
    if outcome.status == "error" and not outcome.reason:
        raise InputError(f"a declared error needs a reason, or it excuses every error: {rule}")
    if outcome.status == "ok" and outcome.reason:
        raise InputError(f"a declared ok has no reason: {rule}")
    matches = True
    for axis, listed in when.items():
        if axis not in AXES:
            raise unknown("axis in a declared outcome:", axis, (*AXES, *_TORCH_KEYS))
        choices = options(axis) if axis in GROUPS else ["float32", "float64"]
        names = listed if isinstance(listed, list) else [listed]
        for name in names:
            if name not in choices:
                raise unknown(f"{axis} in a declared outcome:", name, choices)
        matches = matches and cell[axis] in names
    return outcome if matches else None


def _versions(text: object) -> SpecifierSet:
    try:
        return SpecifierSet(str(text) or "nothing")
    except InvalidSpecifier:
        raise InputError(
            f'torch in a declared outcome is a range such as ">=2.11,<2.15", not {text!r}'
        ) from None


def _builds(listed: object) -> tuple[str, ...]:
    hashes = listed if isinstance(listed, list) and listed else [listed]
    if not all(isinstance(one, str) and re.fullmatch("[0-9a-f]{7,40}", one) for one in hashes):
        raise InputError(
            "torch_build in a declared outcome is the first 7 or more characters of a commit's "
            f"hash, in quotes, not {listed!r}"
        )
    return tuple(map(str, hashes))
