"""`forcebench report`, `plot`, `compare` and `merge`."""

from argparse import Namespace

from forcebench.analysis.comparison import compare
from forcebench.analysis.figures.against import plot
from forcebench.analysis.report import write_report
from forcebench.runner.listing import print_table
from forcebench.runner.merge import merge
from forcebench.runner.progress import make_console


def report_command(options: Namespace) -> int:
    print(write_report(options.directory))
    return 0


def plot_command(options: Namespace) -> int:
    print(*plot(options.directory, options.x, options.y, options.overrides, options.out), sep="\n")
    return 0


def compare_command(options: Namespace) -> int:
    comparison, console = compare(options.first, options.second), make_console()
    print_table(comparison.listing.header, comparison.listing.rows, console)
    console.print("\n".join(comparison.notes))
    return int(comparison.is_worse)


def merge_command(options: Namespace) -> int:
    print(merge(options.directory, options.sources, options.machine))
    return 0
