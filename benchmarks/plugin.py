"""Gives `asv continuous` and `asv run` the defaults that asv.conf.json has no keys for.

It wraps two of asv's commands, which is why asv is pinned.
"""

import os
import platform
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from asv.commands.continuous import Continuous
from asv.commands.run import Run
from asv.console import log
from asv.machine import Machine, MachineCollection
from asv.util import UserError

from forcebench.runner.provenance import machine_label, revision

from . import environment  # noqa: F401  asv finds its class among Environment's subclasses
from .commits import RECORDS

# One process of each cell a round, in the order base, head, head, base.
ROUNDS = 2
_WATCHED = r"^cells\.Watched\."
_NOT_RAW_TIME = r"^(?!cells\.\w+\.track_time\()"


def setup() -> None:
    _wrap(Continuous, _comparing)
    _wrap(Run, _running)


def _wrap(command: Any, around: Callable[[Any, Namespace], AbstractContextManager[None]]) -> None:
    original = command.run_from_conf_args

    def wrapped(conf: Any, args: Namespace, **options: Any) -> Any:
        with around(conf, args):
            return original(conf, args, **options)

    command.run_from_conf_args = staticmethod(wrapped)


@contextmanager
def _comparing(conf: Any, args: Namespace) -> Iterator[None]:
    with _on_commits(args), TemporaryDirectory(prefix="forcebench-") as fresh:
        if args.bench != [_WATCHED]:
            # asv would also judge what earlier runs stored for the cells that are not selected.
            conf.results_dir = fresh
        # Raw times differ between processes by more than any useful factor.
        args.bench = [
            pattern if "track_time" in pattern else f"{_NOT_RAW_TIME}(?=.*?(?:{pattern}))"
            for pattern in args.bench
        ]
        yield


@contextmanager
def _running(conf: Any, args: Namespace) -> Iterator[None]:
    if args.range is None:  # the working tree, in this environment
        args.env_spec = args.env_spec or ["existing"]
        yield
    else:
        with _on_commits(args):
            yield


@contextmanager
def _on_commits(args: Namespace) -> Iterator[None]:
    args.bench = args.bench or [_WATCHED]
    args.machine = args.machine or machine_label()
    _introduce(args.machine)
    # Only interleaved rounds start fresh workers; any others would store one process twice.
    args.interleave_rounds = not (args.quick or getattr(args, "dry_run", False))
    rounds = (args.attribute or {}).get("rounds", ROUNDS) if args.interleave_rounds else 1
    args.attribute = (args.attribute or {}) | {"rounds": rounds}
    if revision()[1]:
        log.warning("Changes that are not committed are not measured")
    kept = Path("results/local/commits", f"{datetime.now(UTC):%Y%m%dT%H%M%S}")
    os.environ[RECORDS] = str(kept.absolute())
    try:
        yield
    finally:
        if kept.exists():
            log.info(f"Each commit's records, with the reason for any failure, are in {kept}")


def _introduce(machine: str) -> None:
    """Or asv would ask questions, and offer the host's name."""
    try:
        MachineCollection.load(machine)
    except UserError:
        facts = Machine.get_defaults() | {"machine": machine, "os": platform.system().lower()}
        MachineCollection.save(machine, facts)
