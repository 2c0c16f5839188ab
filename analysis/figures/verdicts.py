"""What the gate said: each error against its tolerance, and the grid of statuses."""

import math
import textwrap

import pandas as pd
from matplotlib.patches import Patch, Rectangle

from ..identity import in_order
from ..units import plural, times
from .style import FAILED, WIDTH, Chart, log_ticks, look, strategy_legend, titled_figure

_SMALLEST_SHOWN = 1e-8
_FILLS = {"all pass": "#cfe8f7", "fails as declared": "#e6e6e6", "not as declared": "#f5b78a"}


def accuracy(table: pd.DataFrame) -> Chart | None:
    cells = table.assign(share=table["error"] / table["tolerance"]).dropna(subset="share")
    if cells.empty:
        return None
    over = int((cells["share"] > 1).sum())
    title = f"Over tolerance: {over} of {plural(len(cells), 'checked cell')}"
    if not over:
        title = (
            f"No error is over its tolerance; the nearest is {times(cells['share'].max())} of it"
        )
    finite = cells["share"][cells["share"].between(_SMALLEST_SHOWN, math.inf, "left")]
    left, right = min([*finite, 0.1]) / 2, max([*finite, 1]) * 3
    models, strategies = list(cells["model"].unique()), in_order(cells["strategy"])
    figure = titled_figure(title, 1.2 + len(models) * max(0.3, 0.06 * len(strategies)))
    axes = figure.add_subplot(xscale="log")
    axes.set(xlim=(left / 1.5, right * 1.5), ylim=(len(models) - 0.5, -0.5))
    for position, strategy in enumerate(strategies):
        rows = cells[cells["strategy"] == strategy]
        y = rows["model"].map(models.index) + 0.8 * ((position + 0.5) / len(strategies) - 0.5)
        x, passed = rows["share"].clip(left, right), rows["status"] == "ok"
        colour, marker = look(strategy)
        axes.plot(x[passed], y[passed], marker, color=colour, markersize=3.5, alpha=0.8)
        axes.plot(x[~passed], y[~passed], "X", color=colour, markersize=8, mec="black", mew=0.5)
    for row in range(0, len(models), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f4f4f4", zorder=0)
    axes.axvline(1, color=FAILED, linewidth=1)
    axes.set_xlabel("relative error over its tolerance (above 1 fails)")
    axes.set_yticks(range(len(models)), [textwrap.fill(model, 28) for model in models])
    axes.grid(axis="x")
    log_ticks(axes.xaxis)
    strategy_legend(figure, strategies, crosses=bool((cells["status"] != "ok").any()))
    caption = (
        "One mark a cell, for its quantity nearest to the tolerance. An error of zero is drawn at "
        "the left edge and a NaN at the right. A cell that stopped before the gate has no mark."
    )
    return Chart("accuracy", title, caption, figure)


def speed_against_accuracy(table: pd.DataFrame) -> Chart | None:
    cells = table[(table["strategy"] != "eager") & (table["error"] > 0)].dropna(subset="speedup")
    if cells.empty:
        return None
    fastest = cells.sort_values("speedup").iloc[-1]
    title = (
        f"The largest speed-up, {times(fastest['speedup'])}, has an error of "
        f"{fastest['error']:.0e}; the largest error is {cells['error'].max():.0e}"
    )
    figure = titled_figure(title, 3.4)
    axes = figure.add_subplot(xscale="log", yscale="log")
    axes.set_xlim(cells["error"].min() / 3, cells["error"].max() * 3)
    for strategy, rows in cells.groupby("strategy"):
        colour, marker = look(str(strategy))
        axes.vlines(rows["error"], rows["speedup_low"], rows["speedup_high"], color=colour, lw=0.8)
        axes.plot(rows["error"], rows["speedup"], marker, color=colour, markersize=4, alpha=0.8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(xlabel="relative error against float64", ylabel="speed over the same model in eager")
    axes.grid()
    log_ticks(axes.yaxis, "×")
    strategy_legend(figure, cells["strategy"])
    caption = "One mark for each cell that passed beside eager. A failed cell has no speed."
    return Chart("tradeoff", title, caption, figure)


def status_grid(table: pd.DataFrame) -> Chart:
    passed, surprises = int((table["status"] == "ok").sum()), int((~table["as_declared"]).sum())
    title = f"Passed the gate: {passed} of {plural(len(table), 'cell')}"
    if surprises:
        title += f"; {surprises} not as declared"
    elif passed < len(table):
        title += "; every failure was declared"
    models, strategies = list(table["model"].unique()), in_order(table["strategy"])
    boxes = table.groupby(["model", "strategy"])
    height = 0.14 + 0.13 * boxes["status"].nunique().max()
    width = max(WIDTH, 1.5 + 0.95 * len(strategies))
    figure = titled_figure(title, 0.8 + height * len(models), width)
    axes = figure.add_subplot()
    for _, cells in boxes:
        x, y = strategies.index(cells["strategy"].iloc[0]), models.index(cells["model"].iloc[0])
        kind = "all pass" if (cells["status"] == "ok").all() else "fails as declared"
        fill = _FILLS[kind if cells["as_declared"].all() else "not as declared"]
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=fill, ec="white", linewidth=2))
        text = "\n".join(f"{n} {status}" for status, n in cells["status"].value_counts().items())
        axes.text(x, y, text, ha="center", va="center", size=7.5)
    names = [textwrap.fill(name.replace("_op_", "_op_ "), 14) for name in strategies]
    axes.set_xticks(range(len(strategies)), names, fontsize=8)
    axes.set_yticks(range(len(models)), [textwrap.fill(model, 28) for model in models])
    axes.set(xlim=(-0.5, len(strategies) - 0.5), ylim=(len(models) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    handles = [Patch(color=fill, label=kind) for kind, fill in _FILLS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, fontsize=8)
    caption = "Cells are counted over tasks and workloads. An empty box was not measured."
    return Chart("status", title, caption, figure)
