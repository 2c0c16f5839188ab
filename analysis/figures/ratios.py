"""Bars that start at 1: speed-up, memory, and the ladder from upstream. One task a figure."""

import math
import textwrap
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..identity import EQUAL_SUBJECT
from ..units import times
from ..upstream import headlines
from .style import FAILED, Chart, log_ticks, look, titled_figure

_WHISKERS = "Whiskers span the ratios between processes, where each side has three or more."


def speedup(task: str, cells: pd.DataFrame) -> Chart | None:
    groups = _against_eager(cells, "speedup")
    if not groups:
        return None
    shown = pd.concat(groups.values())
    best = shown.sort_values("speedup", ascending=False).iloc[0]
    title = f"{task}: no strategy that passes is faster than eager"
    if best["speedup"] > 1:
        title = (
            f"{task}: the largest speed-up over eager is {times(best['speedup'])}, "
            f"for {best['model']} with {best['strategy']}"
        )
    figure = _bars(title, groups, "speedup", "speed over the same model in eager (right is faster)")
    caption = f"Only where eager was measured and passed. {_WHISKERS}"
    return Chart(f"speedup-{task}", title, caption, figure)


def memory(task: str, cells: pd.DataFrame) -> Chart | None:
    groups = _against_eager(cells, "memory_ratio")
    if not groups:
        return None
    best = pd.concat(groups.values()).sort_values("memory_ratio").iloc[0]
    title = f"{task}: no strategy that passes needs less memory than eager"
    if best["memory_ratio"] < 1:
        title = (
            f"{task}: peak memory falls as low as {times(best['memory_ratio'])} eager's, "
            f"for {best['model']} with {best['strategy']}"
        )
    label = "peak memory over the same model in eager (left is less)"
    caption = "The most memory alive in one step, in the process that needed most."
    return Chart(f"memory-{task}", title, caption, _bars(title, groups, "memory_ratio", label))


def upstream(task: str, ladders: pd.DataFrame) -> Chart | None:
    groups = {}
    for _, rungs in ladders.groupby("ladder"):
        if rungs["over_eager"].isna().all():
            continue
        # Upstream's slower and failed configurations are in the status grid and the tables.
        names = rungs["model"] + ", " + rungs["strategy"]
        eager = (rungs["model"] == rungs["upstream_eager"]) & (rungs["strategy"] == "eager")
        theirs = rungs[eager | (names == rungs["upstream_best"])].sort_values("over_eager")
        ours = rungs[~rungs["upstream"]].assign(label=lambda rows: "ours, " + rows["strategy"])
        groups[_heading(rungs, "ours")] = pd.concat(
            [theirs.assign(label=names[theirs.index]), ours]
        )
    best = headlines(ladders).dropna(subset="over_best")
    if not groups or best.empty:
        return None
    tally = best["outcome"].value_counts()
    low, high = times(best["over_best"].min()), times(best["over_best"].max())
    title = (
        f"{task}: ours runs at {low if low == high else f'{low} to {high}'} the speed of "
        f"upstream's fastest: {tally.get('faster', 0)} won, {tally.get('tie', 0)} tied, "
        f"{tally.get('slower', 0)} lost"
    )
    label = "speed over upstream in eager (right is faster)"
    caption = (
        "The title compares our fastest strategy with upstream's fastest, which is hatched where "
        f"it is not eager. Work that only upstream does is taken out. {_WHISKERS}"
    )
    figure = _bars(title, groups, "over_eager", label, hatch_upstream=True)
    return Chart(f"upstream-{task}", title, caption, figure)


def _against_eager(cells: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    groups = {}
    for _, rivals in cells.groupby(EQUAL_SUBJECT, sort=False):
        others = rivals[rivals["strategy"] != "eager"]
        if len(others) and (rivals[column] > 0).any():
            groups[_heading(rivals, "model")] = others.assign(label=others["strategy"])
    return groups


def _heading(cells: pd.DataFrame, model: str) -> str:
    return f"{cells[model].iloc[0]} · {cells['workload'].iloc[0]}"


def _bars(
    title: str,
    groups: dict[str, pd.DataFrame],
    column: str,
    label: str,
    hatch_upstream: bool = False,
) -> Figure:
    headings = {heading: textwrap.wrap(heading, 58) for heading in groups}
    lines = sum(len(groups[heading]) + len(text) + 0.3 for heading, text in headings.items())
    figure = titled_figure(title, 0.7 + 0.17 * lines)
    axes = figure.add_subplot(xscale="log")
    y, ticks, ends = 0.0, {}, [1.0]
    for heading, cells in groups.items():
        for line in headings[heading]:
            place = axes.get_yaxis_transform()
            box = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
            axes.text(0, y, line, transform=place, va="center", weight="bold", size=8, bbox=box)
            y += 1
        for cell in cells.to_dict("records"):
            ends += _bar(axes, y, cell, column, hatch_upstream and cell["upstream"])
            ticks[y] = textwrap.shorten(cell["label"], 40, placeholder="…")
            y += 1
        y += 0.3
    # Room on the right for the numbers and for the status of a failed cell.
    span = max(max(ends) / min(ends), 2)
    axes.set_xlim(min(ends) / span**0.04, max(max(ends) * span**0.2, span**0.45))
    axes.set(ylim=(y - 0.5, -0.7), xlabel=label)
    axes.set_yticks(list(ticks), list(ticks.values()), fontsize=8)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x")
    log_ticks(axes.xaxis, "×")
    return figure


def _bar(axes: Axes, y: float, cell: dict[Any, Any], column: str, hatched: bool) -> list[float]:
    """Draw one cell, and return the x values that it reaches."""
    value = cell[column]
    low, high = cell.get(f"{column}_low", math.nan), cell.get(f"{column}_high", math.nan)
    reached = [x for x in (value, low, high) if x > 0]
    text, colour = times(value), "black"
    if cell["status"] != "ok":
        text, colour = f"✗ {cell['status']}", FAILED
    elif value > 0:
        fill = look(cell["strategy"])[0]
        style: dict[str, Any] = {"color": fill}
        if hatched:
            style = {"color": "white", "edgecolor": fill, "hatch": "/////"}
        axes.barh(y, value - 1, left=1, height=0.72, **style)
        axes.plot([low, high], [y, y], color="black", linewidth=0.9, marker="|", markersize=3)
    end = (max([1, *reached]), y)
    axes.annotate(
        text, end, (4, 0), textcoords="offset points", va="center_baseline", size=8, color=colour
    )
    return reached
