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
from .identity import workload
from .listings import Listing
from .names import model_title, readable
from .quotes import quoted
from .scaling import scaling_table
from .tables import cell_table
from .upstream import accelerated_table, headlines, is_theirs, ladder_table, with_both_kinds

_SUITES = (
    "gpu",
    *("peers", "scaling", "cpu", "targets", "pitfalls", "recipes", "cue", "study"),
    *("launch", "dynamics", "hessian", "convergence"),
)
_ONE_STEP = "task in ('forces', 'train')"
_HEADLINE = f"{_ONE_STEP} and family != 'dpa3'"
_SO2 = "model in ('upstream_dpa4', 'upstream_esen')"
_WINNERS = ("exact strategy", "their fastest")


def _fastest(cells: pd.DataFrame) -> pd.DataFrame:
    return with_both_kinds(lambda some: headlines(ladder_table(some)), cells)


class Published:
    """A table's name is its method, or its key in `study`, `pitfalls`, `launches` or `dynamics`."""

    def __init__(self, results: Path) -> None:
        self.cells = {suite: cell_table(read_records(results / suite)) for suite in _SUITES}
        # The pages say once which machine measured what, and in which conditions.
        for cells in (self.cells["peers"], self.cells["study"]):
            cells["workload"] = [workload({**row, "conditions": ""}) for _, row in cells.iterrows()]
        self._study = study.described(self.cells["study"])
        self._usual = self._study[self._study["condition"] == study.USUAL]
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
            "study": lambda: self._usual,
            "families": lambda: study.ours(self._study),
            "conditions": lambda: self._study,
            "headline": lambda: self._headline,
            "peers": lambda: self._beside_peers,
            "pitfalls": lambda: pitfalls.named(self.cells["pitfalls"]),
            "targets": lambda: study.over_cpu(self.cells["targets"]),
            "scaling": lambda: scaling_table(self.cells["scaling"]).query("axis == 'atoms'"),
            "noise": lambda: noise.between_runs(self._results / "noise"),
        }
        return quoted(sources[source](), column, *filters)

    def charts(self) -> Iterator[Chart]:
        water = {
            suite: readable(self.cells[suite].query("system == 'water'").assign(suite=suite))
            for suite in ("scaling", "cpu", "targets")
        }
        headline = readable(self._headline.query("task == 'train'").assign(suite="study"))
        yield drawn("upstream-train", ratios.over_packages(headline))
        yield convergence.chart(self._convergence)
        yield learning.chart(launches.paired_runs(self.cells["launch"]))
        yield from growth.scaling(water["scaling"].query("task == 'forces'"))
        yield drawn("targets-train", ratios.targets(water["cpu"]))
        largest = water["targets"].query("model == 'MACE' and atoms == atoms.max()")
        yield drawn("targets-forces", ratios.targets(largest))
        yield study_figures.routes(study.ours(self._study, "train"))
        yield study_figures.conditions(study.varied(self._study))

    def noise(self) -> Listing:
        return noise.listing(noise.known_ratios(self._results / "noise"))

    def targets(self) -> Listing:
        return listings.by_target(
            self.cells["targets"].query("task == 'forces' and target != 'ipu'")
        )

    def gpu_counts(self) -> Listing:
        return gpu_counts.listing(self._results / "gpu-counts")

    def gpu_trainings(self) -> Listing:
        return gpu_counts.trainings(self._results / "gpu-counts")

    @cached_property
    def _headline(self) -> pd.DataFrame:
        """A route of ours with fewer processes cannot win it by luck, but the package's can."""
        cells = self._usual.query(_HEADLINE)
        return _fastest(cells.query("upstream or processes == processes.max()"))

    @cached_property
    def _beside_peers(self) -> pd.DataFrame:
        return _fastest(self.cells["peers"].query("dtype == 'float32'"))

    def _gains(self, query: str, *order: str) -> Listing:
        return listings.by_exactness(self._beside_peers.query(query).sort_values([*order]))

    def _cells(self, suite: str, query: str) -> Listing:
        return listings.all_cells(self.cells[suite].query(query))

    def headline(self) -> Listing:
        rows = self._headline.sort_values("task", ascending=False, kind="stable")
        gains = listings.by_exactness(rows.assign(model=rows["model"].map(model_title)))
        return gains.without("workload", "exact strategy")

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
        return listings.hessians(ladder_table(self.cells["hessian"]))

    def recipes(self) -> Listing:
        return recipes.listing(self.cells["recipes"])

    def releases(self) -> Listing:
        return releases.listing(self._results / "releases")

    def accelerated(self) -> Listing:
        peers = self.cells["peers"].query(f"not {_SO2}")
        gains = pd.concat(map(accelerated_table, (self._usual, peers)))
        return listings.over_their_fastest(gains).without("task")

    def so2(self) -> Listing:
        gains = accelerated_table(self.cells["peers"].query(_SO2))
        return listings.over_their_fastest(gains.sort_values(["model", "task", "atoms"]))

    def gpu(self) -> Listing:
        columns = "step (ms)", "noisy", "peak (MB)", "error"
        cells = self._cells("gpu", "status == 'ok'")
        return cells.only("model", "task", "workload", "strategy", *columns)

    def cue(self) -> Listing:
        return self._cells("cue", "upstream").only("workload", "strategy", "status", "error")

    def convergence(self) -> Listing:
        return convergence.listing(self._convergence)

    def packages(self) -> Listing:
        cells = self._usual.query(_HEADLINE)
        return listings.all_cells(cells[is_theirs(cells)]).only(
            "model", "task", "strategy", "status", "step (ms)", "spread (ms)", "peak (MB)"
        )

    def largest(self) -> Listing:
        cells = self._cells("scaling", "atoms == atoms.max() or strategy == 'tabulated_compile'")
        return cells.only(
            "model", "task", "workload", "strategy", "status", "step (ms)", "peak (MB)"
        )
