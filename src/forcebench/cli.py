"""The `forcebench` command."""

import argparse
import errno
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from forcebench.arguments import make_parser
from forcebench.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] != ["bisect"]:
        return _dispatch(arguments)
    from forcebench.runner.bisect import ABORT

    # Whatever goes wrong on our side must stop git, which would take it for a bad commit.
    try:
        status = _dispatch(arguments)
    except SystemExit as stop:
        return ABORT if stop.code else 0
    except Exception:
        traceback.print_exc()
        return ABORT
    return ABORT if status == 2 else status


def _dispatch(arguments: list[str]) -> int:
    parser = make_parser()
    # argparse takes positionals in one stretch, but -m may stand between the overrides.
    options, rest = parser.parse_known_args(arguments)
    if rest and ("overrides" not in options or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    overrides = getattr(options, "overrides", []) + rest
    commands: dict[str, Callable[[], int]] = {
        "run": lambda: _run(overrides, options.multirun, options.dry_run),
        "check": lambda: _check(options.factory, overrides),
        "export": lambda: _export(options, overrides),
        "audit": lambda: _audit(options, overrides),
        "report": lambda: _report(options.directory),
        "compare": lambda: _compare(options.first, options.second),
        "bisect": lambda: _bisect(options, overrides),
        "merge": lambda: _merge(options),
        "list": _list,
    }
    if folders := getattr(options, "config_dir", None):
        # As a variable, which launched jobs inherit.
        folders = [*map(os.path.abspath, folders), os.environ.get("FORCEBENCH_CONFIGS", "")]
        os.environ["FORCEBENCH_CONFIGS"] = os.pathsep.join(filter(None, folders))
    return exit_status(commands[options.command])


def exit_status(command: Callable[[], int], messages: IO[str] | None = None) -> int:
    """The command's status; 2 and one message for bad input, 130 if it is interrupted."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return command()
    except (InputError, OSError) as error:
        print(f"forcebench: {_message(error)}", file=messages or sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("forcebench: interrupted; the same command resumes", file=messages or sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)


def _message(error: BaseException) -> str:
    cause = error if isinstance(error, OSError) else error.__cause__
    if not isinstance(cause, OSError) or cause.errno not in (errno.ENOSPC, errno.EDQUOT):
        return str(error)
    where = f" at {cause.filename}" if cause.filename else ""
    return f"the disk is full{where}. No finished record is lost: make room, and run this again"


def _run(arguments: list[str], multirun: bool, dry_run: bool) -> int:
    from forcebench.runner.cells import plan
    from forcebench.runner.jobs import validate
    from forcebench.runner.launchers import launch
    from forcebench.runner.listing import print_plan
    from forcebench.runner.overrides import is_for_hydra, parse_jobs, with_plain_sweeps
    from forcebench.runner.progress import make_console
    from forcebench.runner.schedule import run_cells
    from forcebench.runner.summary import conclude

    arguments = with_plain_sweeps(arguments)
    for_hydra = list(filter(is_for_hydra, arguments))
    ours = [argument for argument in arguments if argument not in for_hydra]
    cells, console = plan(parse_jobs(ours, multirun)), make_console()
    if dry_run:
        validate(cells)
        print_plan(cells, console)
        return 0
    out = Path(cells[0].config["out"]).expanduser()
    results = launch(cells, for_hydra, out, console) if for_hydra else run_cells(cells, console)
    if any(result.paths for result in results):
        console.print(f"Records are in {out / 'records'}")
    return conclude(results, console)


def _check(factory: str, arguments: list[str]) -> int:
    from forcebench.factories import locate

    locate(factory)  # before the seconds that importing torch takes
    from forcebench.audit.command import check_command

    return check_command(factory, arguments)


def _export(options: argparse.Namespace, arguments: list[str]) -> int:
    from forcebench.portable.commands import export_command

    return export_command(
        options.file, arguments, options.stress, options.static, options.neighbours
    )


def _audit(options: argparse.Namespace, arguments: list[str]) -> int:
    from forcebench.portable.commands import audit_command

    return audit_command(arguments, options.ops, options.stress)


def _report(directory: Path) -> int:
    from forcebench.analysis.report import write_report

    print(write_report(directory))
    return 0


def _compare(first: Path, second: Path) -> int:
    from forcebench.analysis.comparison import compare
    from forcebench.runner.listing import print_table
    from forcebench.runner.progress import make_console

    comparison, console = compare(first, second), make_console()
    print_table(comparison.listing.header, comparison.listing.rows, console)
    console.print("\n".join(comparison.notes))
    return int(comparison.is_worse)


def _bisect(options: argparse.Namespace, arguments: list[str]) -> int:
    from forcebench.runner.bisect import bisect

    return bisect(arguments, options.reason, options.slower_than)


def _merge(options: argparse.Namespace) -> int:
    from forcebench.runner.merge import merge

    print(merge(options.directory, options.sources, options.machine))
    return 0


def _list() -> int:
    from forcebench.runner.listing import print_listing
    from forcebench.runner.progress import make_console

    print_listing(make_console())
    return 0
