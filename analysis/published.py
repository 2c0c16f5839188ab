"""The tables, numbers and figures that the docs can name, from the records in `results/`."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import pandas as pd

from forcebench.records import read_records

from . import (
    convergence,
    dynamics,
    gpu_counts,
    launches,
    learning,
    listings,
    noise,
    pitfalls,
    recipes,
    releases,
    study,
)
from .figures import growth, ratios
from .figures import study as study_figures
from .figures.bars import drawn
from .figures.style import Chart
from .gains import gain_table, leading
from .identity import workload
from .listings import Listing
from .names import readable
from .quotes import quoted
from .scaling import scaling_table
from .tables import cell_table
from .upstream import accelerated_table, headlines, is_theirs, ladder_table, with_both_kinds

_SUITES = (
    "gpu",
    *("peers", "scaling", "cpu", "targets", "pitfalls", "recipes", "cue", "study"),
    *("launch", "dynamics", "so2", "hessian", "convergence"),
)
_ONE_STEP, _PORTED = "task in ('forces', 'train')", "family not in ('sevennet', 'nequip')"
_WINNERS = ("exact strategy", "their fastest")


class Published:
    """A table's name is its method, or its key in `study`, `pitfalls`, `launches` or `dynamics`."""

    def __init__(self, results: Path) -> None:
        self.cells = {suite: cell_table(read_records(results / suite)) for suite in _SUITES}
        # performance.md says once which machine measured what, and in which dtype.
        peers = self.cells["peers"]
        peers["workload"] = [workload({**row, "conditions": ""}) for _, row in peers.iterrows()]
        self._study = study.described(self.cells["study"])
        self._noise = noise.noise_table(results / "noise")
        self._listings = launches.listings(self.cells["launch"])
        self._listings |= dynamics.listings(self.cells["dynamics"])
        self._results = results
        self._convergence = self.cells["convergence"].sort_values(["seed", "strategy"])

    def table(self, name: str) -> Listing:
        if name in pitfalls.SECTIONS:
            return pitfalls.section(self.cells["pitfalls"], name)
        if name in self._listings:
            return self._listings[name]
        if name in study.TABLES:
            return study.TABLES[name](self._study)
        make: Callable[[], Listing] = getattr(self, name)
        return make()

    def value(self, source: str, column: str, *filters: str) -> str:
        """`source` is `study` (in the usual conditions), or another key of the table below."""
        sources: dict[str, Callable[[], pd.DataFrame]] = {
            "study": lambda: self._study[self._study["condition"] == study.USUAL],
            "families": lambda: study.ours(self._study),
            "conditions": lambda: self._study,
            "peers": lambda: self._headlines,
            "pitfalls": lambda: pitfalls.named(self.cells["pitfalls"]),
            "targets": lambda: study.over_cpu(self.cells["targets"]),
            "scaling": lambda: scaling_table(self.cells["scaling"]).query("axis == 'atoms'"),
            "noise": lambda: self._noise,
        }
        return quoted(sources[source](), column, *filters)

    def charts(self) -> Iterator[Chart]:
        water = {
            suite: readable(self.cells[suite].query("system == 'water'").assign(suite=suite))
            for suite in ("peers", "scaling", "cpu", "targets")
        }
        yield drawn("upstream-train", ratios.over_packages(leading(gain_table(water["peers"]))))
        yield convergence.chart(self._convergence)
        yield learning.chart(launches.paired_runs(self.cells["launch"]))
        yield from growth.scaling(water["scaling"].query("task == 'forces'"))
        yield drawn("targets-train", ratios.targets(water["cpu"]))
        largest = water["targets"].query("model == 'MACE' and atoms == atoms.max()")
        yield drawn("targets-forces", ratios.targets(largest))
        yield study_figures.routes(study.ours(self._study, "train"))
        yield study_figures.conditions(study.varied(self._study))

    def noise(self) -> Listing:
        return noise.listing(self._noise)

    def targets(self) -> Listing:
        return listings.by_target(
            self.cells["targets"].query("task == 'forces' and target != 'ipu'")
        )

    def gpu_counts(self) -> Listing:
        return gpu_counts.listing(self._results / "gpu-counts")

    def gpu_trainings(self) -> Listing:
        return gpu_counts.trainings(self._results / "gpu-counts")

    @cached_property
    def _headlines(self) -> pd.DataFrame:
        cells = self.cells["peers"].query("dtype == 'float32'")
        return with_both_kinds(lambda some: headlines(ladder_table(some)), cells)

    def _gains(self, query: str, *order: str) -> Listing:
        return listings.by_exactness(self._headlines.query(query).sort_values([*order]))

    def _cells(self, suite: str, query: str) -> Listing:
        return listings.all_cells(self.cells[suite].query(query))

    def water(self) -> Listing:
        gains = self._gains(f"system == 'water' and {_ONE_STEP}", "model", "task")
        return gains.without("workload")

    def other_systems(self) -> Listing:
        gains = self._gains("system != 'water'", "system", "task", "model")
        return gains.without("over their fastest", *_WINNERS)

    def whole_steps(self) -> Listing:
        gains = self._gains(f"not {_ONE_STEP}", "task", "model")
        return gains.without("workload", "over their fastest", *_WINNERS)

    def compressed(self) -> Listing:
        cells = self._cells("peers", "dtype == 'float64'")
        return cells.only("model", "strategy", "step (ms)", "spread (ms)", "peak (MB)", "error")

    def hessians(self) -> Listing:
        ladders = ladder_table(self.cells["hessian"])
        return listings.hessians(ladders.sort_values("allocator", ascending=False, kind="stable"))

    def recipes(self) -> Listing:
        return recipes.listing(self.cells["recipes"])

    def releases(self) -> Listing:
        return releases.listing(self._results / "releases")

    def accelerated(self) -> Listing:
        best = with_both_kinds(accelerated_table, self.cells["peers"])
        gains = listings.by_exactness(best.sort_values(["model", "atoms"]))
        return gains.without("task", "exact strategy")

    def so2(self) -> Listing:
        gains = accelerated_table(self.cells["so2"])
        return listings.over_their_fastest(gains.sort_values(["model", "task", "atoms"]))

    def gpu(self) -> Listing:
        columns = "step (ms)", "noisy", "peak (MB)", "error"
        return self._cells("gpu", "status == 'ok'").only("model", "task", "strategy", *columns)

    def cue(self) -> Listing:
        return self._cells("cue", "upstream").only("workload", "strategy", "status", "error")

    def convergence(self) -> Listing:
        return convergence.listing(self._convergence)

    def packages(self) -> Listing:
        usual = f"system == 'water' and dtype == 'float32' and {_ONE_STEP} and {_PORTED}"
        cells = self.cells["peers"].query(usual)
        return listings.all_cells(cells[is_theirs(cells)]).only(
            "model", "task", "strategy", "status", "step (ms)", "spread (ms)", "peak (MB)"
        )

    def largest(self) -> Listing:
        cells = self._cells("scaling", "atoms == atoms.max() or strategy == 'tabulated_compile'")
        return cells.only(
            "model", "task", "workload", "strategy", "status", "step (ms)", "peak (MB)"
        )
