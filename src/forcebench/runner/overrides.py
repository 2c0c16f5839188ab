"""Hydra's command-line grammar, read into one mapping of settings per job."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override
from hydra.errors import HydraException

from forcebench.errors import InputError
from forcebench.runner.catalog import options
from forcebench.runner.suites import GROUPS, Settings

PATH_KEYS = ("out", "python", "system.path", "model.checkpoint", "model.factory")


def is_for_hydra(argument: str) -> bool:
    return argument.lstrip("+~").startswith(("hydra/", "hydra."))


def with_plain_sweeps(arguments: Sequence[str]) -> list[str]:
    """`hydra.sweeper.params.KEY='a,b'` is Hydra's other way to write `KEY=a,b`."""
    return [
        re.sub(r"^\+*hydra\.sweeper\.params\.([^=]+)=(['\"]?)(.*)\2$", r"\1=\3", one)
        for one in arguments
    ]


def _quoted(argument: str) -> str:
    """The argument, with a path in quotes if Hydra's grammar would refuse it bare."""
    key, _, value = argument.partition("=")
    if key in PATH_KEYS:
        try:
            _parsed(argument)
        except InputError:
            return "{}='{}'".format(key, value.replace("'", "\\'"))
    return argument


def parse_jobs(arguments: Sequence[str], multirun: bool = False) -> list[Settings]:
    """One job, or with `multirun` the product of the sweeps."""
    axes: dict[str, list[Any]] = {}
    for argument in arguments:
        override = _parsed(_quoted(argument))
        key = override.key_or_group
        if override.is_delete() or override.package:
            raise InputError(f"cannot apply {argument!r}: keys can be set, not removed or moved")
        if not override.is_sweep_override():
            axes[key] = [override.value()]
        elif not multirun:
            raise InputError(f"{argument!r} is a sweep: add -m, or write a list as [a,b]")
        else:
            axes[key] = _swept(override)
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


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
