"""The comparisons that are shown as bars. Each is of one task, and its title states the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from statistics import mode

import pandas as pd

from ..listings import Row
from ..names import rival_of, sentence, work_of
from ..tables import is_faster
from ..units import MEGABYTE, error, number, plural, times
from .bars import Bar, Bars
from .style import GAIN, look

_SPREAD = "Whiskers span the processes or, with fewer than three, most of the samples."


def over_packages(gains: pd.DataFrame) -> Bars:
    """`gains` holds rows of `gain_table`."""

    def label(row: Row) -> str:
        mark = " *" * row["approximate"]
        if row["upstream"]:
            name = row["model"].replace(f" in {row['package']}", "")
            is_own = rival_of(row) == row["package"] and row["task.name"] != "simulation"
            return name + (", accelerated" if is_own else f" over {rival_of(row)}") + mark
        return f"{row['model']} over {rival_of(row)}{mark}"

    how = "Our fastest right strategy over the package's fastest, which is the dashed line."
    if gains["approximate"].any():
        how += " * Tabulated: an approximation, held to the same limits."
    return _gains(gains, "over_best", "the speed of the packages", how, label)


def over_eager(best: pd.DataFrame) -> Bars:
    how = "Each model's fastest right strategy over that model in eager, which is the dashed line."
    return _gains(best, "speedup", "the speed of eager", how, "{0[model]}, {0[strategy]}".format)


def step_time(rivals: pd.DataFrame) -> Bars:
    title = "No strategy passed"
    if best := _least(rivals, "seconds"):
        title = _fastest(rivals, itemgetter("strategy"))
        if best["strategy"] != "eager" and best["speedup"] > 0:
            title += f", at {times(best['speedup'])} the speed of eager"

    def text(row: Row) -> str:
        gain = times(row["speedup"], row["speedup_low"], row["speedup_high"])
        has_gain = row["strategy"] != "eager" and row["speedup"] > 0
        return _milliseconds(row) + f", {gain}" * has_gain

    bars = [_bar(row, row["strategy"], "seconds", text(row)) for row in rivals.to_dict("records")]
    return Bars(title, f"Time of a step, and speed over eager. {_SPREAD}", bars)


def memory(rivals: pd.DataFrame) -> Bars | None:
    if not (best := _least(rivals, "peak_bytes")):
        return None
    title = f"{best['strategy']} needs least memory"
    if best["memory_ratio"] < 1:
        title += f", {times(best['memory_ratio'])} eager's"
    bars = _by_strategy(rivals, "peak_bytes", lambda value: f"{number(value / MEGABYTE)} MB")
    return Bars(title, "The most memory that is alive during a step.", bars)


def setup(rivals: pd.DataFrame) -> Bars | None:
    """With an empty cache or a full one, whichever more of the cells met."""
    caches = {"setup_cold_seconds": "an empty", "setup_warm_seconds": "a full"}
    column = max(caches, key=lambda name: rivals[name].count())
    if not rivals[column].count():
        return None
    slowest = rivals.sort_values(column, ascending=False).iloc[0]
    title = f"{slowest['strategy']} takes longest to set up, {number(slowest[column], 2)} s"
    caption = f"Tracing, compiling and loading before the first step, with {caches[column]} cache."
    return Bars(title, caption, _by_strategy(rivals, column, lambda s: f"{number(s, 2)} s"))


def accuracy(rivals: pd.DataFrame) -> Bars | None:
    shares = (rivals["error"] / rivals["tolerance"]).where(rivals["status"] == "ok")
    if not shares.count():
        return None
    title = f"Those that pass use at most {number(100 * shares.max(), 2)} % of their tolerance"
    caption = "The relative error against float64 that is nearest to its limit, the dashed line."
    bars = [
        _bar(row, row["strategy"], "share", f"{error(row['error'])} in {row['quantity']}")
        for row in rivals.assign(share=shares).to_dict("records")
    ]
    return Bars(title, caption, bars, mark=1)


def targets(rivals: pd.DataFrame) -> Bars:
    """One model and workload, at least one of whose cells passed."""

    def label(row: Row) -> str:
        threads = [plural(row["threads"], "thread")] * (rivals["threads"].nunique() > 1)
        target = row["target"].replace("=none", "=baseline").replace("instruction_set=", "")
        return ", ".join([target, *threads, row["strategy"]])

    rows = rivals.sort_values("seconds", kind="stable").to_dict("records")
    best, spread = rows[0], rivals["seconds"].max() / rivals["seconds"].min()
    title = _fastest(rivals, label) + f" on {best['atoms']:,.0f} atoms"
    title += f", {times(spread)} as fast as the slowest" * bool(spread > 1)
    caption = (
        f"{best['model']}, {best['task']}: time of a step on {best['system']}, {best['dtype']}"
        + f", {plural(best['threads'], 'thread')}" * (rivals["threads"].nunique() == 1)
        + f". {_SPREAD}"
    )
    return Bars(title, caption, [_bar(r, label(r), "seconds", _milliseconds(r)) for r in rows])


def _gains(
    cells: pd.DataFrame, column: str, baseline: str, how: str, label: Callable[[Row], str]
) -> Bars:
    rows = cells.sort_values(column, ascending=False, kind="stable").to_dict("records")
    low, high = times(cells[column].min()), times(cells[column].max())
    task = sentence(rows[0]["task"])
    task += f" on {rows[0]['system']}" * ({rows[0]["system"]} - {"file"} == set(cells["system"]))
    title = f"{task}: {low if low == high else f'{low} to {high}'} {baseline}"
    if not cells[column].count():
        title = f"{task}: none of our strategies passed"
    how += " Brackets give each ratio's interval." * bool(cells[f"{column}_low"].count())
    labels, workloads = _told_apart(rows, list(map(label, rows)))
    caption = f"{how} Workload: {workloads}. Machine: {rows[0]['machine']}."
    bars = [
        _bar(row, name, column, times(*(row[column + end] for end in ("", "_low", "_high"))))
        for row, name in zip(rows, labels, strict=True)
    ]
    return Bars(title, caption, [replace(bar, colour=GAIN) for bar in bars], mark=1)


def _told_apart(rows: Sequence[Row], names: list[str]) -> tuple[list[str], str]:
    """The labels, and the caption's workloads: the most common, then what sets each other apart.

    Where two bars have one name, their labels say how their work differs instead.
    """
    works = [
        [part for part in work_of(row).split(", ") if part != f"on {row['machine']}"]
        for row in rows
    ]
    usual = mode(map(tuple, works))
    labels, others = [], []
    for row, name, work in zip(rows, names, works, strict=True):
        difference = ", ".join([part for part in work if part not in usual] or work)
        is_usual, is_shared = tuple(work) == usual, names.count(name) > 1
        labels.append(name + f" ({difference})" * (is_shared and not is_usual))
        if not is_usual and not is_shared:
            others.append(f"{row['model']}: {difference}")
    return labels, "; ".join([", ".join(usual), *others])


def _fastest(rivals: pd.DataFrame, label: Callable[[Row], str]) -> str:
    best, *others = rivals.sort_values("seconds").to_dict("records")
    is_tied = not all(is_faster(best, row) for row in others if row["seconds"] > 0)
    return f"{label(best)} {'ties for' if is_tied else 'is'} fastest"


def _by_strategy(rivals: pd.DataFrame, column: str, text: Callable[[float], str]) -> list[Bar]:
    return [
        _bar(row, row["strategy"], column, "not measured" if math.isnan(value) else text(value))
        for row, value in zip(rivals.to_dict("records"), rivals[column], strict=True)
    ]


def _bar(row: Row, label: str, column: str, text: str) -> Bar:
    ends = (row.get(f"{column}_{end}", math.nan) for end in ("low", "high"))
    return Bar(row, label, text, look(row["strategy"])[0], row[column], *ends)


def _least(cells: pd.DataFrame, column: str) -> Row | None:
    return next(iter(cells[cells[column] > 0].sort_values(column).to_dict("records")), None)


def _milliseconds(row: Row) -> str:
    return f"{number(1e3 * row['seconds'])} ms"
