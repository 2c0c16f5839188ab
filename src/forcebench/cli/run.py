"""`forcebench run`, `bisect` and `list`."""

from argparse import Namespace
from pathlib import Path

from forcebench.cli.summary import conclude
from forcebench.runner.bisect import bisect
from forcebench.runner.cells import plan
from forcebench.runner.jobs import validate
from forcebench.runner.launchers import launch
from forcebench.runner.listing import print_listing, print_plan
from forcebench.runner.overrides import is_for_hydra, parse_jobs, with_plain_sweeps
from forcebench.runner.progress import make_console
from forcebench.runner.schedule import run_cells


def run_command(options: Namespace) -> int:
    arguments = with_plain_sweeps(options.overrides)
    for_hydra = list(filter(is_for_hydra, arguments))
    ours = [argument for argument in arguments if argument not in for_hydra]
    cells, console = plan(parse_jobs(ours, options.multirun)), make_console()
    if options.dry_run:
        validate(cells)
        print_plan(cells, console)
        return 0
    out = Path(cells[0].config["out"]).expanduser()
    results = launch(cells, for_hydra, out, console) if for_hydra else run_cells(cells, console)
    if any(result.paths for result in results):
        console.print(f"Records are in {out / 'records'}")
    return conclude(results, console)


def bisect_command(options: Namespace) -> int:
    return bisect(options.overrides, options.reason, options.slower_than)


def list_command(options: Namespace) -> int:
    print_listing(make_console())
    return 0
