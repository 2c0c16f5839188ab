"""The figures. Each makes one point, and is drawn only if the records support it."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import matplotlib
import pandas as pd

from ..scaling import one_size_per_sweep, scaling_table, sweeps
from ..upstream import ladder_table
from . import growth, ratios, targets, verdicts
from .style import SETTINGS, Chart


def write_charts(drawn: Iterable[Chart | None], folder: Path) -> dict[str, Chart]:
    """Each chart by the name of its file. `drawn` must be lazy, so that it is made in our style."""
    folder.mkdir(parents=True, exist_ok=True)
    written: dict[str, Chart] = {}
    with matplotlib.rc_context(SETTINGS):
        for chart in filter(None, drawn):
            stem = re.sub(r"[^a-z0-9_]+", "-", chart.name.lower())[:80].strip("-")
            while f"{stem}.svg" in written:
                stem += "_"
            chart.figure.savefig(folder / f"{stem}.svg", metadata={"Date": None})
            written[f"{stem}.svg"] = chart
    return written


def charts(table: pd.DataFrame) -> Iterator[Chart | None]:
    if len(ladders := ladder_table(table)):
        for task, rungs in ladders.groupby("task"):
            yield ratios.upstream(str(task), rungs)
    tasks = one_size_per_sweep(table).groupby("task")
    for draw in (ratios.speedup, ratios.memory):
        for task, cells in tasks:
            yield draw(str(task), cells)
    for task, cells in table.groupby("task"):
        yield targets.targets(str(task), cells)
    yield verdicts.status_grid(table)
    yield verdicts.speed_against_accuracy(table)
    yield verdicts.accuracy(table)
    if len(swept := sweeps(table)):
        fits = scaling_table(table)
        for (axis, name), cells in swept.groupby(["axis", "task"]):
            yield growth.scaling(str(name), str(axis), cells, fits)
