"""asv's plugin: it measures the cells, and sets the defaults that asv.conf.json has no keys for.

It wraps asv's commands, which is why asv is pinned.
"""

import json
import os
import platform
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from asv.commands.check import Check
from asv.commands.compare import Compare
from asv.commands.continuous import Continuous
from asv.commands.find import Find
from asv.commands.run import Run
from asv.console import log
from asv.environment import ExistingEnvironment, get_env_name
from asv.machine import Machine, MachineCollection
from asv.repo import NoSuchNameError, get_repo
from asv.util import UserError

from forcebench.core.machine import machine_label
from forcebench.errors import InputError
from forcebench.regressions import environment  # noqa: F401  asv finds it as a subclass
from forcebench.regressions.benchmarks import HANDED
from forcebench.regressions.comparison import judged
from forcebench.regressions.project import Project
from forcebench.regressions.session import Session
from forcebench.runner.provenance import git
from forcebench.runner.suites import CHANNEL

# Processes of each cell, unless `-a rounds` says otherwise: for a commit of the history, and for
# each side of a comparison.
ROUNDS, PAIRS = 2, 3
# Raw times differ between processes by more than any useful factor.
_NOT_RAW_TIME = r"^(?!cells\.\w+\.track_time\()"
_WATCHED = rf"{_NOT_RAW_TIME}cells\.Watched\."

Around = Callable[[Any, Namespace, Session], AbstractContextManager[None]]


def setup(project: type[Project] = Project) -> None:
    _wrap(Continuous, project, _comparing)
    _wrap(Run, project, _running)
    _wrap(Find, project, _finding)
    _wrap(Check, project, lambda *_: nullcontext())
    # asv drops PYTHONPATH, by which its benchmarks may have to find forcebench.
    if paths := os.environ.get("PYTHONPATH"):
        os.environ.setdefault("ASV_PYTHONPATH", paths)
    # asv's own name for it leaves out the requirements, which hold the series.
    ExistingEnvironment.name = property(
        lambda env: get_env_name("existing", env.python.replace(os.sep, "_"), env.requirements, {})
    )


def _wrap(command: Any, project: type[Project], around: Around) -> None:
    original = command.run_from_conf_args

    def wrapped(conf: Any, args: Namespace, **options: Any) -> Any:
        Path(".asv").mkdir(exist_ok=True)
        if not (ignore := Path(".asv/.gitignore")).exists():
            ignore.write_text("*\n")
        try:
            with TemporaryDirectory(prefix="forcebench-") as scratch:
                session = Session(conf, project(conf), Path(scratch))
                os.environ[HANDED] = str(session.handed)
                with (
                    patch("asv.commands.run.run_benchmarks", session.run_benchmarks),
                    patch("asv.commands.find.run_benchmarks", session.run_benchmarks),
                    around(conf, args, session),
                ):
                    return original(conf, args, **options)
        except InputError as error:
            raise UserError(str(error)) from None

    command.run_from_conf_args = staticmethod(wrapped)


@contextmanager
def _comparing(conf: Any, args: Namespace, session: Session) -> Iterator[None]:
    """asv stores the results, and judges all but the times."""
    repo, given = get_repo(conf), args.attribute or {}
    try:
        head = repo.get_hash_from_name(args.branch)
        base = repo.get_hash_from_name(args.base) if args.base else repo.get_hash_from_parent(head)
    except NoSuchNameError as error:
        raise UserError(f"Unknown commit {error}") from None
    if base == head:
        log.warning(f"Both sides are the commit {head[:8]}")
    settings = {
        "repeats": 1 if args.quick else max(given.get("rounds", PAIRS), 1),
        "budget_seconds": given.pop("timeout", session.project.budget_seconds),
    }
    session.compare(base, head, settings, args.factor)
    args.attribute = given | {"rounds": 1}
    # Under -b, asv would also judge what earlier runs stored for the cells that are not selected.
    with _on_commits(conf, args, session, is_stored=not args.bench):
        args.bench = [
            pattern if "track_time" in pattern else f"{_NOT_RAW_TIME}(?=.*?(?:{pattern}))"
            for pattern in args.bench
        ]
        table = partial(judged, Compare.print_table, session.ratios)
        with patch.object(Compare, "print_table", table):
            yield
    if not session.ratios:
        raise UserError("No cell passed in both commits, so no time or memory was compared")


@contextmanager
def _running(conf: Any, args: Namespace, session: Session) -> Iterator[None]:
    if args.range is None and session.project.runs_working_tree:
        args.env_spec = args.env_spec or ["existing"]
    if any(spec.startswith("existing") for spec in args.env_spec):
        if CHANNEL in os.environ:
            session.given = json.loads(Path(os.environ[CHANNEL]).read_text())
        args.machine = _known_machine(args.machine)
        yield
    else:
        with _on_commits(conf, args, session, is_stored=True):
            yield


@contextmanager
def _finding(conf: Any, args: Namespace, session: Session) -> Iterator[None]:
    args.machine = _known_machine(args.machine)
    args.skip_save = True  # single processes must not replace the history's rounds
    yield


@contextmanager
def _on_commits(conf: Any, args: Namespace, session: Session, is_stored: bool) -> Iterator[None]:
    args.bench, args.machine = args.bench or [_WATCHED], _known_machine(args.machine)
    # Only interleaved rounds start fresh workers; any others would store one process twice.
    args.interleave_rounds = not (args.quick or getattr(args, "dry_run", False))
    rounds = (args.attribute or {}).get("rounds", ROUNDS) if args.interleave_rounds else 1
    args.attribute = (args.attribute or {}) | {"rounds": rounds}
    if git(Path.cwd(), "status", "--porcelain", "--untracked-files=no"):
        log.warning("Changes that are not committed are not measured")
    if args.quick or not is_stored:
        conf.results_dir = str(session.handed.parent / "results")
    yield
    for line in session.notes():
        log.warning(line)
    if session.kept.exists():
        log.info(f"Each commit's records are in {session.kept}")


def _known_machine(name: str | None) -> str:
    """Or asv would ask questions, and offer the host's name."""
    name = name or machine_label()
    try:
        MachineCollection.load(name)
    except UserError:
        facts = Machine.get_defaults() | {"machine": name, "os": platform.system().lower()}
        MachineCollection.save(name, facts)
    return name
