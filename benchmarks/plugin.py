"""Gives the commands that measure commits the defaults that asv.conf.json has no keys for.

It wraps three of asv's commands, which is why asv is pinned.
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
from asv.commands.find import Find
from asv.commands.run import Run
from asv.console import log
from asv.machine import Machine, MachineCollection
from asv.repo import get_repo
from asv.util import UserError

from forcebench.runner.asv_side import CHANNEL
from forcebench.runner.provenance import machine_label, revision

from . import environment  # noqa: F401  asv finds its class among Environment's subclasses
from .catalog import OWN_CONFIGS
from .commits import RECORDS, notes, passed_cells

# One process of each cell a round, in the order base, head, head, base.
ROUNDS = 2
# Raw times differ between processes by more than any useful factor.
_NOT_RAW_TIME = r"^(?!cells\.\w+\.track_time\()"
_WATCHED = rf"{_NOT_RAW_TIME}cells\.Watched\."


def setup() -> None:
    if CHANNEL not in os.environ:  # `make bench` shares its records with `forcebench run`
        folders = [os.environ.get("FORCEBENCH_CONFIGS"), str(OWN_CONFIGS.absolute())]
        os.environ["FORCEBENCH_CONFIGS"] = os.pathsep.join(filter(None, folders))
    _wrap(Continuous, _comparing)
    _wrap(Run, _running)
    _wrap(Find, _finding)


def _wrap(command: Any, around: Callable[[Any, Namespace], AbstractContextManager[None]]) -> None:
    original = command.run_from_conf_args

    def wrapped(conf: Any, args: Namespace, **options: Any) -> Any:
        with around(conf, args):
            return original(conf, args, **options)

    command.run_from_conf_args = staticmethod(wrapped)


@contextmanager
def _comparing(conf: Any, args: Namespace) -> Iterator[None]:
    # Under -b, asv would also judge what earlier runs stored for the cells that are not selected.
    with _on_commits(conf, args, is_stored=not args.bench) as kept:
        args.bench = [
            pattern if "track_time" in pattern else f"{_NOT_RAW_TIME}(?=.*?(?:{pattern}))"
            for pattern in args.bench
        ]
        yield
    repo = get_repo(conf)
    head = repo.get_hash_from_name(args.branch)
    base = repo.get_hash_from_name(args.base) if args.base else repo.get_hash_from_parent(head)
    if base == head:
        log.warning("Both names are one commit, which cannot differ from itself")
    elif not passed_cells(kept, base) & passed_cells(kept, head):
        raise UserError("No cell passed in both commits, so no time or memory was compared")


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
