"""The `forcebench` command."""

import argparse
import errno
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from forcebench.errors import InputError

_RUN_EXAMPLES = """examples:
  forcebench run model=mace strategy=compile task=train system.atoms=192 out=DIR
  forcebench run suite=quick task=train
  forcebench run -m model=schnet,mace strategy=eager,custom_op

`forcebench list` shows every group, value and key."""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="forcebench",
        description="Find the fastest way to get an interatomic potential's derivatives right.",
        epilog="exit status: 0 all as declared, 1 a wrong or unexpected result, 2 bad input",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="check and time a cell, a sweep or a suite",
        epilog=_RUN_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    run.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    run.add_argument("-m", "--multirun", action="store_true", help="sweep over values such as a,b")
    run.add_argument("-n", "--dry-run", action="store_true", help="check and list the cells only")
    check = commands.add_parser("check", help="audit the derivatives of your own model")
    check.add_argument("factory", metavar="FILE.py:FACTORY", help="a function that makes the model")
    check.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="strategy, system, system.*, dtype, seed"
    )
    export = commands.add_parser("export", help="write energy and forces as one forward-only graph")
    export.add_argument("file", type=Path, metavar="FILE", help="ends in .onnx, .pt2 or .py")
    export.add_argument("--static", action="store_true", help="fix every size to the system's")
    export.add_argument(
        "--neighbours", type=int, metavar="N", help="static, with room for N per atom"
    )
    audit = commands.add_parser(
        "audit", help="list the ops of a force graph that an accelerator lacks"
    )
    audit.add_argument(
        "--ops", type=Path, metavar="FILE", help="the ops that it has; default PopTorch's"
    )
    for command in (export, audit):
        command.add_argument(
            "overrides",
            nargs="*",
            metavar="KEY=VALUE",
            help="model, model.*, system, system.*, dtype, seed",
        )
        command.add_argument("--stress", action="store_true", help="include the stress")
    report = commands.add_parser("report", help="write DIR/site/index.html and the figures")
    report.add_argument("directory", type=Path, metavar="DIR", help="the out folder of a run")
    compare = commands.add_parser("compare", help="find what is slower, larger or no longer right")
    compare.add_argument("first", type=Path, metavar="DIR_A", help="the out folder to compare with")
    compare.add_argument("second", type=Path, metavar="DIR_B", help="the out folder to judge")
    merge = commands.add_parser(
        "merge", help="validate other machines' records and add them to DIR"
    )
    merge.add_argument("directory", type=Path, metavar="DIR", help="the folder that gets them")
    merge.add_argument("sources", type=Path, nargs="+", metavar="FROM", help="out folders of runs")
    merge.add_argument("--machine", metavar="LABEL", help="give the incoming records this label")
    listing = commands.add_parser("list", help="show every group's values, and the usable targets")
    for command in (run, export, audit, listing):
        command.add_argument(
            "--config-dir", action="append", metavar="DIR", help="a folder of your own YAML groups"
        )
    return parser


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


def _merge(options: argparse.Namespace) -> int:
    from forcebench.runner.merge import merge

    print(merge(options.directory, options.sources, options.machine))
    return 0


def _list() -> int:
    from forcebench.runner.listing import print_listing
    from forcebench.runner.progress import make_console

    print_listing(make_console())
    return 0
