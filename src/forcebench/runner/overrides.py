"""Hydra's command-line grammar, read into one mapping of settings per job."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, RangeSweep
from hydra.errors import HydraException

from forcebench.errors import InputError
from forcebench.runner.catalog import options
from forcebench.runner.suites import GROUPS, Settings

PATH_KEYS = ("out", "python", "system.path", "model.checkpoint", "model.factory")
_TEXT_KEYS = (*PATH_KEYS, "machine", "system.energy_key", "system.forces_key", "system.stress_key")
# One entry of a sweep: in quotes, or up to a comma that is not escaped or inside `${...}`.
_ENTRY = re.compile(r"""'(?:\\.|[^'])*'(?=,|$)|"[^"]*"(?=,|$)|(?:\$\{[^}]*\}|\\.|[^,])+""")
_MOST_JOBS = 100_000


def is_for_hydra(argument: str) -> bool:
    return argument.lstrip("+~").startswith(("hydra/", "hydra."))


def with_plain_sweeps(arguments: Sequence[str]) -> list[str]:
    """`hydra.sweeper.params.KEY='a,b'` is Hydra's other way to write `KEY=a,b`."""
    return [
        re.sub(r"^\+*hydra\.sweeper\.params\.([^=]+)=(['\"]?)(.*)\2$", r"\1=\3", one)
        for one in arguments
    ]


def _as_typed(argument: str, multirun: bool) -> Override:
    """With quotes around a path or label that Hydra would refuse bare, or read as a number."""
    key, _, value = argument.partition("=")
    if key.lstrip("+") not in _TEXT_KEYS or not value or re.match(r"(choice|range)\(", value):
        return _parsed(argument)
    entries = _ENTRY.findall(value) if multirun else [value]
    return _parsed(f"{key}={','.join(map(_quoted, entries))}")


def _quoted(entry: str) -> str:
    with suppress(InputError):
        if not isinstance(_parsed(f"key={entry}").value(), int | float):
            return entry
    return "'{}'".format(entry.replace("'", "\\'"))


def parse_jobs(arguments: Sequence[str], multirun: bool = False) -> list[Settings]:
    """One job, or with `multirun` the product of the sweeps."""
    axes: dict[str, list[Any]] = {}
    for argument in arguments:
        override = _as_typed(argument, multirun)
        key = override.key_or_group
        if override.is_delete() or override.package:
            raise InputError(f"cannot apply {argument!r}: keys can be set, not removed or moved")
        if not override.is_sweep_override():
            axes[key] = [override.value()]
        elif not multirun:
            raise InputError(f"{argument!r} is a sweep: add -m, or write a list as [a,b]")
        else:
            if isinstance(sweep := override.value(), RangeSweep):
                if not sweep.step:
                    raise InputError(f"the sweep {argument!r} has a step of zero")
                _require_few(axes, key, (sweep.stop - sweep.start) / sweep.step)  # type: ignore[operator]
            values = _swept(override)
            _require_few(axes, key, len(values))
            axes[key] = values
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _require_few(axes: dict[str, list[Any]], key: str, values: float) -> None:
    jobs = values * math.prod(len(listed) for other, listed in axes.items() if other != key)
    if jobs > _MOST_JOBS:
        raise InputError(
            f"with {key} the sweep has {jobs:,.0f} combinations, and a run takes {_MOST_JOBS:,}"
        )


def _swept(override: Override) -> list[Any]:
    key, sweep = override.key_or_group, override.value()
    values: list[Any] = []
    if isinstance(sweep, Glob):
        values = sweep.filter(options(key)) if key in (*GROUPS, "suite") else []
    elif override.is_discrete_sweep():
        values = [_parsed(f"{key}={one}").value() for one in override.sweep_string_iterator()]
    if not values:
        raise InputError(f"the sweep {override.input_line!r} lists no values")
    return values


def _parsed(argument: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([argument])[0]
    except HydraException as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"cannot read {argument!r} as KEY=VALUE: {cause}") from error
