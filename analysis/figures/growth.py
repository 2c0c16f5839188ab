"""Time and memory per atom against size: a flat line is linear scaling."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes

from ..scaling import FLAT_ATOMS
from ..units import number, times
from .style import Chart, log_ticks, look, strategy_legend, titled_figure


def scaling(task: str, axis: str, cells: pd.DataFrame, fits: pd.DataFrame) -> Chart | None:
    fits = fits[fits["sweep"].isin(cells["sweep"])]
    exponents, flatness = fits["exponent"].dropna(), fits["time_flatness"].dropna()
    if exponents.empty:
        return None
    low, high = number(exponents.min(), 2), number(exponents.max(), 2)
    title = (
        f"{task}: time grows as {axis} to the power {low if low == high else f'{low} to {high}'}"
    )
    if axis == "atoms" and len(flatness):
        title += f"; in the shaded range, time per atom varies by at most {times(flatness.max())}"
    sweeps = cells.groupby("sweep")
    figure = titled_figure(title, 0.8 + 1.35 * len(sweeps))
    grid = figure.subplots(len(sweeps), 2, sharex=True, squeeze=False)
    for (time, memory), (_, sweep) in zip(grid, sweeps, strict=True):
        names = " · ".join(filter(None, sweep[["model", "system", "conditions"]].iloc[0]))
        time.set_title(textwrap.fill(names, 36), loc="left", weight="bold")
        _panel(time, sweep, "seconds", 1e6, "µs per atom")
        _panel(memory, sweep, "peak_bytes", 1e-3, "kB per atom")
    for axes in grid.flat:
        if axis == "atoms" and len(flatness):
            axes.axvspan(*FLAT_ATOMS, color="#f1f1f1", zorder=0)
    for axes in grid[-1]:
        axes.set_xlabel("atoms" if axis == "atoms" else "structures in the batch")
        log_ticks(axes.xaxis)
    strategy_legend(figure, cells["strategy"], crosses=bool((cells["status"] != "ok").any()))
    caption = (
        "Step time on the left, with its spread, and peak memory on the right. A flat line is "
        "linear scaling. A cross along the top marks a size that did not pass."
    )
    return Chart(f"scaling-{axis}-{task}", title, caption, figure)


def _panel(axes: Axes, sweep: pd.DataFrame, column: str, scale: float, label: str) -> None:
    axes.set(xscale="log", yscale="log", ylabel=label)
    drawn: list[float] = []
    for position, (strategy, cells) in enumerate(sweep.groupby("strategy")):
        colour, marker = look(str(strategy))
        per_atom = scale * cells[column].where(cells[column] > 0) / cells["atoms"]
        axes.plot(cells["size"], per_atom, color=colour, marker=marker, markersize=3.5)
        drawn += list(per_atom.dropna())
        if column == "seconds":
            low, high = (
                scale * cells[f"seconds_{end}"] / cells["atoms"] for end in ("low", "high")
            )
            axes.vlines(cells["size"], low, high, color=colour)
        failed = cells.loc[cells["status"] != "ok", "size"]
        top, place = [0.95 - 0.1 * position] * len(failed), axes.get_xaxis_transform()
        axes.plot(failed, top, "X", color=colour, mec="black", mew=0.5, transform=place)
    # Room for the crosses, and never so short an axis that noise looks like a trend.
    bottom, top_value = min(drawn, default=1), max(drawn, default=1)
    axes.set_ylim(bottom / 1.6, top_value * 1.6 * (top_value / bottom) ** 0.2)
    axes.grid()
    log_ticks(axes.yaxis)
