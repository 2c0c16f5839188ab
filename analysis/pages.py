"""Fills the tables and figures of the docs from the published records: `make docs`.

A table stands between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
import shutil
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from forcebench.records import read_records

from . import listings, pitfalls
from .figures import write_figures
from .listings import Listing
from .scaling import scaling_table
from .tables import PROCESSES_FOR_INTERVAL, cell_table
from .upstream import headlines, ladder_table

PAGES = ("README.md", "docs/performance.md", "docs/pitfalls.md", "docs/targets.md")
_FIGURES = {
    "peers": ["upstream-train.svg"],
    "scaling": ["scaling-atoms-forces.svg"],
    "cpu": ["targets-train.svg"],
    "targets": ["targets-forces.svg"],
}
_TABLE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_OURS = ["compile", "custom_op", "custom_op_compile"]


class Published:
    """Each public method, and each key of `pitfalls.SECTIONS`, is a table that a page can name."""

    def __init__(self, results: Path) -> None:
        suites = [*_FIGURES, "pitfalls"]
        self.cells = {suite: cell_table(read_records(results / suite)) for suite in suites}

    def table(self, name: str) -> Listing:
        if name in pitfalls.SECTIONS:
            return pitfalls.section(self.cells["pitfalls"], name)
        make: Callable[[], Listing] = getattr(self, name)
        return make()

    def pme_cache_gain(self) -> Listing:
        return pitfalls.cache_gain(self.cells["pitfalls"])

    def targets(self) -> Listing:
        return listings.by_target(
            self.cells["targets"].query("task == 'forces' and target != 'ipu'")
        )

    def static_md(self) -> Listing:
        cells = self.cells["targets"].query("task == 'md'")
        return listings.task_metrics(cells)[0].only(
            "workload", "status", "ns_per_day", "fewest_edges", "most_edges", "recompilations"
        )

    @cached_property
    def _ladders(self) -> pd.DataFrame:
        return ladder_table(self.cells["peers"])

    @cached_property
    def _headlines(self) -> pd.DataFrame:
        repeated = self._ladders["processes"] >= PROCESSES_FOR_INTERVAL
        return headlines(self._ladders[repeated])

    def _cells(self, suite: str, query: str) -> Listing:
        return listings.all_cells(self.cells[suite].query(query))

    def summary(self) -> Listing:
        best = self._headlines.query("system == 'water' and task == 'train'")
        return listings.against_upstream(best).only(
            "model", "over their eager", "over their fastest", "memory"
        )

    def water(self) -> Listing:
        return listings.against_upstream(self._headlines.query("system == 'water'")).only(
            "model",
            "task",
            "ours",
            "ours (ms)",
            "over their eager",
            "memory",
            "their fastest",
            "over their fastest",
        )

    def other_systems(self) -> Listing:
        best = self._headlines.query("system != 'water'").sort_values(["system", "task", "model"])
        return listings.against_upstream(best).only(
            "workload",
            "task",
            "model",
            "ours",
            "ours (ms)",
            "over their eager",
            "outcome",
            "memory",
        )

    def ladder(self) -> Listing:
        rungs = self._ladders.query("system == 'water'").sort_values(["ours", "task"])
        return listings.ladder(rungs).without("workload")

    def packages(self) -> Listing:
        return self._cells("peers", "upstream and system == 'water'").only(
            "model", "task", "strategy", "status", "step (ms)", "processes", "peak (MB)"
        )

    def costs(self) -> Listing:
        query = f"not upstream and system == 'water' and task == 'train' and strategy in {_OURS}"
        return self._cells("peers", query).only(
            "model",
            "strategy",
            "peak (MB)",
            "matmul share (%)",
            "set-up, cold (s)",
            "set-up, warm (s)",
            "break-even, cold / warm",
        )

    def scaling(self) -> Listing:
        return listings.scaling(
            scaling_table(self.cells["scaling"]).query("axis == 'atoms'")
        ).without("strategy", "system")

    def batches(self) -> Listing:
        fits = scaling_table(self.cells["scaling"]).query("axis == 'structures'")
        return listings.scaling(fits).only("model", "sizes", "exponent")

    def largest(self) -> Listing:
        return self._cells("scaling", "atoms == atoms.max()").only(
            "model", "workload", "status", "step (ms)", "peak (MB)"
        )

    def md(self) -> Listing:
        return self._loop("md").without("strategy", "workload")

    def train_loop(self) -> Listing:
        return self._loop("train_loop").without("strategy", "workload", "first_loss", "last_loss")

    def _loop(self, task: str) -> Listing:
        cells = self.cells["scaling"]
        return listings.task_metrics(cells[cells["task"] == task])[0]


def filled(page: str, published: Published) -> str:
    def replacement(match: re.Match[str]) -> str:
        return f"{match[1]}{published.table(match[2]).markdown_table()}\n{match[3]}"

    return _TABLE.sub(replacement, page)


def update(root: Path) -> None:
    published = Published(root / "results")
    for page in (root / name for name in PAGES):
        page.write_text(filled(page.read_text(encoding="utf-8"), published), encoding="utf-8")
    (root / "docs/figures").mkdir(exist_ok=True)
    for suite, names in _FIGURES.items():
        with TemporaryDirectory() as folder:
            write_figures(published.cells[suite].query("system == 'water'"), Path(folder))
            for name in names:
                shutil.copy(Path(folder) / name, root / "docs/figures" / name)


if __name__ == "__main__":
    update(Path(sys.argv[1]))
