"""`forcebench plot`: time or memory against any key."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from forcebench.errors import InputError
from forcebench.records import read_records
from forcebench.runner.catalog import unknown

from ..axes import keys_of, lines_along, values_of
from ..tables import cell_table
from ..units import MEGABYTE, plural
from .style import FAILED, SETTINGS, line_looks, log_ticks, titled_figure

_FORMATS = (".pdf", ".svg", ".png")
# The column, its factor, the title and the unit.
_QUANTITIES = {
    "time": ("seconds", 1e3, "Step time", "ms"),
    "memory": ("peak_bytes", 1 / MEGABYTE, "Peak memory", "MB"),
}
_SHARED = ("model", "strategy", "task", "system", "atoms", "machine")
_LOGARITHMIC_FROM = 8  # times the least value
_MOST_TICKS = 10
_PLOT, _ROW = 2.6, 0.17  # inches


def plot(folder: Path, key: str, quantity: str, filters: Sequence[str], out: Path) -> list[str]:
    """Writes the figure of the cells that fit every `KEY=A,B`. Gives notes for the terminal."""
    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"--out must end in one of {', '.join(_FORMATS)}, not {out.name!r}")
    cells = _chosen(cell_table(read_records(folder)), filters)
    cells = cells.assign(x=values_of(cells, key))
    shown = cells[cells["x"].notna()]
    lines = lines_along(shown, key)
    out.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(SETTINGS):
        against(lines, key, quantity).savefig(out, dpi=200)
    notes = [f"{out}: {plural(len(shown), 'cell')} in {plural(len(lines), 'line')}"]
    notes += [f"  {name}" for name in lines if name]
    if lacking := len(cells) - len(shown):
        notes.append(f"Left out {plural(lacking, 'cell')} without {key}")
    return notes


def _chosen(cells: pd.DataFrame, filters: Sequence[str]) -> pd.DataFrame:
    for text in filters:
        key, equals, listed = text.partition("=")
        if not equals:
            raise InputError(f"choose cells as KEY=VALUE, such as task=train, not {text!r}")
        values = values_of(cells, key).dropna().astype(object).map(_spelled)
        for value in set(listed.split(",")) - set(values):
            raise unknown(key, value, values.unique())
        cells = cells.loc[values.index[values.isin(listed.split(","))]]
    return cells


def against(lines: Mapping[str, pd.DataFrame], key: str, quantity: str) -> Figure:
    """Each line's cells have their value of `key` in `x`."""
    column, factor, title, unit = _QUANTITIES[quantity]
    cells = pd.concat(lines.values())
    keys = keys_of(cells)
    shared = [f"{k} {keys[k].iloc[0]}" for k in _SHARED if keys[k].nunique(dropna=False) == 1]
    labels = {name: textwrap.fill(name, 95) for name in lines}
    legend = _ROW * sum(len(label.splitlines()) for label in labels.values())
    failures = _ROW * (cells["status"] != "ok").groupby(cells["x"]).sum().max() + 0.01
    figure = titled_figure(f"{title} against {key}", _PLOT + 0.8 + legend + failures)
    strip, axes = figure.subplots(2, sharex=True, height_ratios=[failures, _PLOT])
    axes.set(xlabel=key, ylabel=f"{title.lower()} ({unit})")
    strip.set_title(textwrap.fill(", ".join(shared), 85), loc="left")
    axes.grid()
    places, is_numeric = _horizontal_axis(axes, list(cells["x"].unique()))
    for order, (name, style) in enumerate(_looks(lines).items()):
        # Side by side, where a place has no meaning as a number.
        shift = 0 if is_numeric else 0.6 * ((order + 0.5) / len(lines) - 0.5)
        rows = lines[name].assign(x=[places[x] + shift for x in lines[name]["x"]]).sort_values("x")
        style |= {} if is_numeric and rows["x"].is_unique else {"linestyle": ""}
        axes.plot(rows["x"], factor * rows[column], label=labels[name], **style)
        if quantity == "time":
            ends = factor * rows["seconds_low"], factor * rows["seconds_high"]
            axes.vlines(rows["x"], *ends, color=style["color"])
    _vertical_axis(axes, factor * cells[column])
    _mark_failures(strip, lines, places)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower left", fontsize=8)
    return figure


def _looks(lines: Mapping[str, pd.DataFrame]) -> dict[str, dict[str, Any]]:
    strategies = {name: "/".join(rows["strategy.name"].unique()) for name, rows in lines.items()}
    if len(set(strategies.values())) == len(lines):
        looks = line_looks(strategies.values(), "strategy")
        if len({look["color"] for look in looks.values()}) == len(lines):
            return {name: looks[strategy] for name, strategy in strategies.items()}
    dashes = cycle(["-", "--", ":"])  # for when the colours run out
    return {k: look | {"linestyle": next(dashes)} for k, look in line_looks(lines, "line").items()}


def _horizontal_axis(axes: Axes, values: list[Any]) -> tuple[dict[Any, float], bool]:
    """Each value's place, and whether that is the value itself."""
    is_numeric = all(pd.api.types.is_number(x) and not pd.api.types.is_bool(x) for x in values)
    values = sorted(values, key=None if is_numeric else lambda x: _natural_order(_spelled(x)))
    places = {x: float(x if is_numeric else place) for place, x in enumerate(values)}
    if is_numeric and 0 < _LOGARITHMIC_FROM * values[0] <= values[-1]:
        axes.set_xscale("log")
    axes.plot(list(places.values()), [0] * len(places), " ", transform=axes.get_xaxis_transform())
    if not is_numeric:
        axes.set_xlim(-0.5, len(values) - 0.5)
        axes.set_xticks(list(places.values()), map(_spelled, values), rotation=20, ha="right")
    elif axes.get_xscale() == "log":
        log_ticks(axes.xaxis)
    if is_numeric and len(values) <= _MOST_TICKS:
        axes.set_xticks(list(places.values()), map(_spelled, values))
    return places, is_numeric


def _natural_order(text: str) -> list[tuple[float, str]]:
    """`2.9` before `2.10`, and `[4,4,4]` before `[10,10,10]`."""
    parts = re.findall(r"(\d+)|(\D+)", text)
    return [(int(digits) if digits else math.inf, other) for digits, other in parts]


def _vertical_axis(axes: Axes, values: "pd.Series[float]") -> None:
    if 0 < _LOGARITHMIC_FROM * values.min() <= values.max():
        axes.set_yscale("log")
        log_ticks(axes.yaxis)
    else:
        axes.set_ylim(bottom=0)


def _mark_failures(
    strip: Axes, lines: Mapping[str, pd.DataFrame], places: Mapping[Any, float]
) -> None:
    """Above the data, so that none passes for a value, and in the colour of the cell's line."""
    stacked = Counter[Any]()
    for name, style in _looks(lines).items():
        for x, status in lines[name].query("status != 'ok'")[["x", "status"]].to_numpy():
            at, side = (places[x], stacked[x]), 1 if places[x] < max(places.values()) else -1
            stacked[x] += 1
            strip.plot(*at, "X", color=style["color"], markersize=8)
            keys: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "center"}
            text = status.replace("_", " ")
            strip.annotate(text, at, (7 * side, 0), "data", "offset points", color=FAILED, **keys)
    strip.set_ylim(-0.6, max(stacked.values(), default=1) - 0.4)
    strip.set_axis_off()


def _spelled(value: Any) -> str:
    """As on the command line."""
    if isinstance(value, tuple):
        return f"[{','.join(map(_spelled, value))}]"
    if pd.api.types.is_bool(value):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)
