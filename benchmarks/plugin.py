"""Gives the commands that measure commits the defaults that asv.conf.json has no keys for.

It wraps three of asv's commands, which is why asv is pinned.
"""

import math
import os
import platform
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from asv.commands.compare import Compare
from asv.commands.continuous import Continuous
from asv.commands.find import Find
from asv.commands.run import Run
from asv.console import log
from asv.environment import ExistingEnvironment, get_environments
from asv.machine import Machine, MachineCollection
from asv.repo import NoSuchNameError, get_repo
from asv.util import UserError

from forcebench.records import write_json
from forcebench.runner.provenance import machine_label, revision
from forcebench.runner.suites import Entry

from . import environment  # noqa: F401  asv finds its class among Environment's subclasses
from .catalog import OWN_CONFIGS, catalog
from .commits import PAIRED, RECORDS, notes

# Processes of each cell: for a commit of the history, and for each side of a comparison.
ROUNDS, PAIRS = 2, 3
# A comparison adds pairs of processes to the cells whose interval is wide, until it is this old.
# `-a rounds` and `-a timeout` set the two.
BUDGET_SECONDS = 720
# Raw times differ between processes by more than any useful factor.
_NOT_RAW_TIME = r"^(?!cells\.\w+\.track_time\()"
_WATCHED = rf"{_NOT_RAW_TIME}cells\.Watched\."


def setup() -> None:
    folders = [os.environ.get("FORCEBENCH_CONFIGS"), str(OWN_CONFIGS.absolute())]
    os.environ["FORCEBENCH_CONFIGS"] = os.pathsep.join(filter(None, folders))
    _wrap(Continuous, _comparing)
    _wrap(Run, _running)
    _wrap(Find, _finding)
    # As for commits, torch's version names the series, or an upgrade would look like a commit's.
    torch, name = version("torch"), ExistingEnvironment.name.fget
    ExistingEnvironment.name = property(lambda existing: f"{name(existing)}-torch{torch}")
    ExistingEnvironment.requirements = property(lambda _: {"torch": torch})


def _wrap(command: Any, around: Callable[[Any, Namespace], AbstractContextManager[None]]) -> None:
    original = command.run_from_conf_args

    def wrapped(conf: Any, args: Namespace, **options: Any) -> Any:
        with around(conf, args):
            return original(conf, args, **options)

    command.run_from_conf_args = staticmethod(wrapped)


@contextmanager
def _comparing(conf: Any, args: Namespace) -> Iterator[None]:
    """Measures both commits first. asv then stores the results, and judges all but the times."""
    from .paired.comparison import measured, time_ratios

    repo, given = get_repo(conf), args.attribute or {}
    try:
        head = repo.get_hash_from_name(args.branch)
        base = repo.get_hash_from_name(args.base) if args.base else repo.get_hash_from_parent(head)
    except NoSuchNameError as error:
        raise UserError(f"Unknown commit {error}") from None
    settings = {
        "repeats": 1 if args.quick else max(given.get("rounds", PAIRS), 1),
        "budget_seconds": given.pop("timeout", BUDGET_SECONDS),
    }
    args.attribute = given | {"rounds": 1}
    # Under -b, asv would also judge what earlier runs stored for the cells that are not selected.
    with _on_commits(conf, args, is_stored=not args.bench) as kept:
        args.bench = [
            pattern if "track_time" in pattern else f"{_NOT_RAW_TIME}(?=.*?(?:{pattern}))"
            for pattern in args.bench
        ]
        chosen = next(get_environments(conf, args.env_spec))
        chosen.create()
        install = partial(chosen.install_project, conf, repo)
        sides = measured(chosen, install, [base, head], _selected(args.bench), settings, kept)
        write_json(kept / PAIRED, dict(zip([base, head], sides, strict=True)))
        ratios = time_ratios(*sides)
        with patch.object(Compare, "print_table", partial(_judged, Compare.print_table, ratios)):
            yield
    if not ratios:
        raise UserError("No cell passed in both commits, so no time or memory was compared")


def _selected(patterns: list[str]) -> dict[str, Entry]:
    """The cells that asv will ask for."""
    from .cells import Cells  # at the top, asv would find its benchmarks a second time here

    tracks, cells = [name for name in dir(Cells) if name.startswith("track_")], catalog()
    return {
        name: entry
        for group, kind in (("all", "Cells"), ("watched", "Watched"))
        for name, entry in cells[group].items()
        for track in tracks
        if any(re.search(pattern, f"cells.{kind}.{track}({name!r})") for pattern in patterns)
    }


def _judged(
    asv_table: Callable[..., tuple[bool, bool]],
    ratios: dict[str, tuple[float, float, float]],
    *arguments: Any,
    **options: Any,
) -> tuple[bool, bool]:
    """Whether anything is worse, and whether anything is better. Prints both tables."""
    for side in ("resultset_1", "resultset_2"):
        options[side] = [row for row in options[side] if "track_relative_time" not in row[0]]
    is_worse, is_better = asv_table(*arguments, **options)
    print("\nTime, head over base (95 % interval)")
    for name, (ratio, low, high) in ratios.items():
        # Without an interval, the factor alone decides.
        slower = ratio > options["factor"] and not low <= 1
        faster = ratio < 1 / options["factor"] and not high >= 1
        is_worse, is_better = is_worse or slower, is_better or faster
        mark = "+" if slower else "-" if faster else "~" if low > 1 or high < 1 else " "
        interval = "no interval" if math.isnan(low) else f"{low:.3f} to {high:.3f}"
        print(f"{mark} {ratio:.3f} ({interval})  {name}")
    return is_worse, is_better


@contextmanager
def _running(conf: Any, args: Namespace) -> Iterator[None]:
    if args.range is None:  # the working tree, in this environment
        args.env_spec = args.env_spec or ["existing"]
        yield
    else:
        with _on_commits(conf, args, is_stored=True):
            yield


@contextmanager
def _finding(conf: Any, args: Namespace) -> Iterator[None]:
    args.machine = _known_machine(args.machine)
    args.skip_save = True  # single processes must not replace the history's rounds
    yield


@contextmanager
def _on_commits(conf: Any, args: Namespace, is_stored: bool) -> Iterator[Path]:
    """Gives the folder that keeps the records."""
    args.bench, args.machine = args.bench or [_WATCHED], _known_machine(args.machine)
    # Only interleaved rounds start fresh workers; any others would store one process twice.
    args.interleave_rounds = not (args.quick or getattr(args, "dry_run", False))
    rounds = (args.attribute or {}).get("rounds", ROUNDS) if args.interleave_rounds else 1
    args.attribute = (args.attribute or {}) | {"rounds": rounds}
    if revision()[1]:
        log.warning("Changes that are not committed are not measured")
    kept = Path("results/local/commits", f"{datetime.now(UTC):%Y%m%dT%H%M%S}")
    os.environ[RECORDS] = str(kept.absolute())
    with TemporaryDirectory(prefix="forcebench-") as fresh:
        if args.quick or not is_stored:
            conf.results_dir = fresh
        yield kept
    for line in notes(kept):
        log.warning(line)
    if kept.exists():
        log.info(f"Each commit's records are in {kept}")


def _known_machine(name: str | None) -> str:
    """Or asv would ask questions, and offer the host's name."""
    name = name or machine_label()
    try:
        MachineCollection.load(name)
    except UserError:
        facts = Machine.get_defaults() | {"machine": name, "os": platform.system().lower()}
        MachineCollection.save(name, facts)
    return name
