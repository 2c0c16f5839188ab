"""The tables, numbers and figures that the docs can name, from the records in `results/`."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import pandas as pd

from forcebench.records import read_records

from . import gpu_counts, launches, listings, noise, pitfalls, study
from .figures import growth, ratios
from .figures import study as study_figures
from .figures.bars import drawn
from .figures.style import Chart
from .gains import gain_table, leading
from .listings import Listing
from .names import readable
from .quotes import quoted
from .scaling import scaling_table
from .tables import PROCESSES_FOR_INTERVAL, cell_table
from .upstream import accelerated_table, headlines, ladder_table

_SUITES = ("peers", "scaling", "cpu", "targets", "pitfalls", "study")


class Published:
    """A page names a table by its method, or its key in `study.TABLES` or `pitfalls.SECTIONS`."""

    def __init__(self, results: Path) -> None:
        self.cells = {suite: cell_table(read_records(results / suite)) for suite in _SUITES}
        self._study = study.described(self.cells["study"])
        self._noise = noise.noise_table(results / "noise")
        self._launches = launches.launch_table(results / "launch")
        self._gpu_counts = results / "gpu-counts"

    def table(self, name: str) -> Listing:
        if name in pitfalls.SECTIONS:
            return pitfalls.section(self.cells["pitfalls"], name)
        if name in study.TABLES:
            return study.TABLES[name](self._study)
        make: Callable[[], Listing] = getattr(self, name)
        return make()

    def value(self, source: str, column: str, *filters: str) -> str:
        """`source` is `study` (in the usual conditions), or another key of the table below."""
        sources: dict[str, Callable[[], pd.DataFrame]] = {
            "study": lambda: self._study[self._study["condition"] == study.USUAL],
            "conditions": lambda: self._study,
            "peers": lambda: self._headlines,
            "pitfalls": lambda: pitfalls.named(self.cells["pitfalls"]),
            "targets": lambda: study.over_cpu(self.cells["targets"]),
            "noise": lambda: self._noise,
        }
        return quoted(sources[source](), column, *filters)

    def charts(self) -> Iterator[Chart]:
        water = {
            suite: readable(self.cells[suite].query("system == 'water'").assign(suite=suite))
            for suite in ("peers", "scaling", "cpu", "targets")
        }
        yield drawn("upstream-train", ratios.over_packages(leading(gain_table(water["peers"]))))
        yield from growth.scaling(water["scaling"].query("task == 'forces'"))
        yield drawn("targets-train", ratios.targets(water["cpu"]))
        largest = water["targets"].query("model == 'MACE' and atoms == atoms.max()")
        yield drawn("targets-forces", ratios.targets(largest))
        yield study_figures.routes(study.ours(self._study, "train"))
        yield study_figures.conditions(study.varied(self._study))

    def noise(self) -> Listing:
        return noise.listing(self._noise)

    def launch_steps(self) -> Listing:
        return launches.steps(self._launches)

    def launch_runs(self) -> Listing:
        return launches.runs(self._launches)

    def launch_conditions(self) -> Listing:
        return launches.conditions(self._launches)

    def targets(self) -> Listing:
        return listings.by_target(
            self.cells["targets"].query("task == 'forces' and target != 'ipu'")
        )

    def gpu_counts(self) -> Listing:
        return gpu_counts.listing(self._gpu_counts)

    def static_md(self) -> Listing:
        return self._loop("targets", "md").only(
            "workload", "status", "ns_per_day", "fewest_edges", "most_edges", "recompilations"
        )

    @cached_property
    def _headlines(self) -> pd.DataFrame:
        ladders = ladder_table(self.cells["peers"])
        return headlines(ladders[ladders["processes"] >= PROCESSES_FOR_INTERVAL])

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

    def accelerated(self) -> Listing:
        cells = accelerated_table(self.cells["peers"]).sort_values(["model", "atoms"])
        return listings.against_upstream(cells).only(
            "model", "workload", "over their eager", "memory", "their fastest", "over their fastest"
        )

    def accelerated_cells(self) -> Listing:
        return self._cells("peers", "family in ('sevennet', 'nequip')").only(
            "model", "workload", "strategy", "step (ms)", "set-up, cold (s)", "set-up, warm (s)"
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

    def packages(self) -> Listing:
        return self._cells("peers", "upstream and system == 'water'").only(
            "model", "task", "strategy", "status", "step (ms)", "processes", "peak (MB)"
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
        return self._loop("scaling", "md").without("strategy", "workload")

    def train_loop(self) -> Listing:
        listing = self._loop("scaling", "train_loop")
        return listing.without("strategy", "workload", "first_loss", "last_loss")

    def _loop(self, suite: str, task: str) -> Listing:
        return listings.task_metrics(self.cells[suite].query("task == @task"))[0]
