"""The page's tables as plain text cells, for HTML and Markdown alike."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import pandas as pd

from .identity import in_order
from .units import MEGABYTE, MISSING, count, error, number, times

Row = Mapping[Any, Any]
Columns = dict[str, Callable[[Row], str]]


@dataclass(frozen=True)
class Listing:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]

    def only(self, *names: str) -> "Listing":
        places = [self.header.index(name) for name in names]
        return replace(self, header=list(names), rows=[[r[k] for k in places] for r in self.rows])

    def without(self, *names: str) -> "Listing":
        return self.only(*(name for name in self.header if name not in names))

    def markdown(self) -> str:
        return f"## {self.title}\n\n{self.note}\n\n{self.markdown_table()}\n"

    def markdown_table(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(map(markdown_text, line))} |" for line in lines)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*|<>&\[\]]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def answer(best: pd.DataFrame) -> Listing:
    return listing_of(
        "The fastest strategy whose derivatives are right",
        "Speed-up is over the same model in eager. A tie is a strategy that is not surely "
        "slower. Break-even is the number of steps that pays for the extra set-up, with a cold "
        "and with a warm cache.",
        best,
        {
            **verbatim("model", "task"),
            "fastest": lambda r: r["strategy"],
            "speed-up": lambda r: ratio(r, "speedup"),
            "tied with": lambda r: ", ".join(r["ties"]),
            "noisy": lambda r: "yes" * r["noisy"],
            **verbatim("workload"),
            "step (ms)": lambda r: number(1e3 * r["seconds"]),
            "peak (MB)": lambda r: number(r["peak_bytes"] / MEGABYTE),
            "break-even, cold / warm": break_even,
            "did not pass": lambda r: ", ".join(r["failed"]),
        },
    )


def against_upstream(headlines: pd.DataFrame) -> Listing:
    return listing_of(
        "Against the upstream packages",
        "Our fastest strategy against upstream's fastest configuration that passed the gate, and "
        "against upstream in eager. Work that only upstream does is taken out of its time. "
        "A speed below 1× is a loss; memory is our peak over upstream's in eager.",
        headlines,
        {
            **verbatim("model", "task", "workload"),
            "ours": lambda r: r["strategy"] if r["status"] == "ok" else "none passed",
            "over their fastest": lambda r: ratio(r, "over_best"),
            "outcome": lambda r: r["outcome"],
            "their fastest": lambda r: r["upstream_best"] or "none passed",
            "of configurations tried": lambda r: count(r["tried"]),
            "over their eager": lambda r: ratio(r, "over_eager"),
            "memory": lambda r: times(r["memory_over_eager"]),
            "ours (ms)": lambda r: number(1e3 * r["seconds"]),
            "their fastest (ms)": lambda r: number(1e3 * r["upstream_best_seconds"]),
        },
    )


def accelerated(best: pd.DataFrame) -> Listing:
    """`best` is from `upstream.accelerated_table`."""
    return listing_of(
        "The packages' own models under accelerate",
        "One step of the model, without a trainer around it.",
        best,
        {
            **verbatim("model", "task", "workload", "strategy"),
            "over their fastest": lambda r: ratio(r, "over_best"),
            "memory": lambda r: times(r["memory_over_eager"]),
            "step (ms)": _step,
        },
    )


def by_exactness(best: pd.DataFrame) -> Listing:
    """`best` is from `upstream.with_both_kinds`."""

    def gain(kind: str, row: Row) -> str:
        return ratio(row[kind], "over_eager") if row[kind] else ""

    return listing_of(
        "Our exact strategies and the tabulated approximation, over the packages in eager",
        "",
        best,
        {
            **verbatim("model", "task", "workload"),
            "exact strategy": lambda r: r["exact"]["strategy"],
            "exact": partial(gain, "exact"),
            "tabulated": partial(gain, "tabulated"),
            "our fastest (ms)": lambda r: number(1e3 * r["seconds"]),
            "its memory": lambda r: times(r["memory_over_eager"]),
            "their fastest": lambda r: r["upstream_best"].partition(", ")[2],
            "over their fastest": lambda r: ratio(r, "over_best"),
        },
    )


def over_their_fastest(gains: pd.DataFrame) -> Listing:
    """`gains` is from `upstream.accelerated_table`."""
    return listing_of(
        "A package's own model on our kernels, over its fastest mode that passes the gate",
        "",
        gains,
        {
            **verbatim("model", "task"),
            "atoms": lambda r: count(r["atoms"]),
            "ours (ms)": lambda r: number(1e3 * r["seconds"]),
            "their fastest": lambda r: r["upstream_best"].partition(", ")[2],
            "over it": lambda r: ratio(r, "over_best"),
            "memory over eager's": lambda r: times(r["memory_over_eager"]),
        },
    )


def ladder(ladders: pd.DataFrame) -> Listing:
    """One line a ladder: the step time of upstream, then of each of our strategies."""
    lines, strategies = [], {}
    for _, rungs in ladders.groupby("ladder") if len(ladders) else ():
        ours = rungs[~rungs["upstream"]]
        eager = rungs[rungs["upstream"] & (rungs["strategy"] == "eager")]
        steps = {row["strategy"]: _step(row) for row in ours.to_dict("records")}
        fastest = eager.sort_values("net_seconds").head(1).to_dict("records")
        lines.append({**ours.iloc[0], "steps": steps, "eager": "".join(map(_step, fastest))})
        strategies.update(steps)

    return listing_of(
        "Where the gain comes from",
        "Step time in ms: upstream without work that only it does, then each of our strategies.",
        pd.DataFrame(lines),
        {
            **verbatim("model", "task", "workload"),
            "upstream, eager": lambda r: r["eager"],
            "upstream, fastest": lambda r: number(1e3 * r["upstream_best_seconds"]),
            **entries("steps", in_order(strategies)),
        },
    )


def hessians(ladders: pd.DataFrame) -> Listing:
    def way(row: Row) -> str:
        by_rows = ", by rows" * bool(row["settings"].get("strategy.by_rows"))
        return f"get_hessian{by_rows}" if row["upstream"] else row["strategy"]

    columns: Columns = {
        "computed by": way,
        "time (s)": lambda r: number(r["seconds"]),
        "speed-up": lambda r: ratio(r, "over_best"),
        "error": lambda r: error(r["errors"].get("hvp", math.nan)),
    }
    return listing_of("A whole Hessian", "", ladders, columns)


def by_target(cells: pd.DataFrame) -> Listing:
    """One line for each model and size, and one column for each target and strategy."""
    cells = cells.assign(way=cells["target"] + ", " + cells["strategy"])
    ways = sorted(set(cells["way"]), key=lambda way: (not way.startswith("cpu"), way))
    columns = {**verbatim("model"), "atoms": lambda r: count(r["atoms"])}
    lines = pivoted(cells, ["model", "atoms"], "way")
    return listing_of("Targets", "Step time in ms.", lines, columns | entries("cells", ways, _step))


def scaling(fits: pd.DataFrame) -> Listing:
    return listing_of(
        "Scaling",
        "The exponent is the slope of log time against log size; fixed costs lower it at small "
        "sizes. Max/min compares the cost per atom from about 1,500 to 15,000 atoms, over the "
        "sizes that passed; 1× is flat.",
        fits,
        {
            **verbatim("model", "task", "strategy", "system", "conditions"),
            "sizes": lambda r: f"{_span(r['smallest'], r['largest'])} {r['axis']}",
            "exponent": lambda r: number(r["exponent"]),
            "from 1,500 atoms": lambda r: number(r["exponent_large"]),
            "time max/min": lambda r: times(r["time_flatness"]),
            "memory max/min": lambda r: times(r["memory_flatness"]),
            "over atoms": lambda r: _span(r["flat_from"], r["flat_to"]),
            "did not pass": lambda r: ", ".join(f"{count(n)}: {why}" for n, why in r["failed"]),
        },
    )


def task_metrics(table: pd.DataFrame) -> list[Listing]:
    """A table for each task that reports numbers of its own, such as `md` and `train_loop`."""
    return [
        listing_of(
            f"More numbers for {task}",
            "Medians over processes. Recompilations are counted after warm-up.",
            cells,
            {
                **verbatim("model", "strategy", "workload", "status"),
                **entries("metrics", chain.from_iterable(cells["metrics"]), _metric),
                "recompilations": lambda r: count(r["recompilations"]),
            },
        )
        for task, cells in table.groupby("task")
        if any(cells["metrics"])
    ]


def failures(table: pd.DataFrame) -> Listing:
    cells = table[(table["status"] != "ok") | ~table["as_declared"]]
    return listing_of(
        "Failures and surprises",
        "Every cell that did not pass, and any that passed though declared to fail. "
        "None of the failed cells is ranked.",
        cells.sort_values("as_declared", kind="stable"),
        {
            **verbatim("model", "strategy", "task", "workload", "status"),
            "declared": lambda r: "yes" if r["as_declared"] else f"no: expected {r['expected']}",
            **verbatim("reason"),
        },
    )


def all_cells(table: pd.DataFrame, error_title: str = "error") -> Listing:
    return listing_of(
        "Every cell",
        "The worst error is the largest against its tolerance, over all checks and quantities. "
        "Matmul share is the time that the step's "
        "matrix multiplies would take at the machine's measured rate, over the step time. "
        "Overhead is work that only upstream does, and is part of its step time here.",
        table,
        {
            **verbatim("model", "task", "workload", "strategy", "status"),
            "step (ms)": lambda r: number(1e3 * r["seconds"]),
            "spread (ms)": lambda r: _span(1e3 * r["seconds_low"], 1e3 * r["seconds_high"], number),
            "processes": lambda r: count(r["processes"]),
            "noisy": lambda r: "yes" * r["noisy"],
            "speed-up": lambda r: ratio(r, "speedup"),
            "atoms/s": lambda r: number(r["atoms_per_second"]),
            "peak (MB)": lambda r: number(r["peak_bytes"] / MEGABYTE),
            "set-up, cold (s)": lambda r: number(r["setup_cold_seconds"], 2),
            "set-up, warm (s)": lambda r: number(r["setup_warm_seconds"], 2),
            "break-even, cold / warm": break_even,
            "matmul share (%)": lambda r: number(100 * r["matmul_share"], 2),
            "overhead (ms)": lambda r: number(1e3 * r["overhead_seconds"] or math.nan),
            error_title: lambda r: error(r["error"]),
            "that error is in": lambda r: r["quantity"],
            "its tolerance": lambda r: error(r["tolerance"]),
            "suite": lambda r: r.get("suite", ""),
            **verbatim("command"),
        },
    )


def listing_of(title: str, note: str, table: pd.DataFrame, columns: Columns) -> Listing:
    rows = table.to_dict("records")
    cells = {name: [text(row) or MISSING for row in rows] for name, text in columns.items()}
    filled = {name: column for name, column in cells.items() if set(column) != {MISSING}}
    return Listing(title, note, list(filled), [list(r) for r in zip(*filled.values(), strict=True)])


def pivoted(table: pd.DataFrame, by: list[str], across: str, sort: bool = True) -> pd.DataFrame:
    """Each group's first row, with all its rows in `cells`, by their value of `across`."""
    groups = (rows.to_dict("records") for _, rows in table.groupby(by, sort=sort))
    return pd.DataFrame(rows[0] | {"cells": {r[across]: r for r in rows}} for rows in groups)


def resident_bytes(row: Row) -> float:
    return row["metrics"].get("resident_bytes", math.nan)


def verbatim(*columns: str) -> Columns:
    return {column: itemgetter(column) for column in columns}


def entries(field: str, keys: Iterable[str], text: Callable[[Any], str] = str) -> Columns:
    """A column for each key of the dicts in `field`."""

    def entry(key: str, row: Row) -> str:
        return text(row[field][key]) if key in row[field] else MISSING

    return {key: partial(entry, key) for key in keys}


def worst_error(row: Row) -> str:
    quantity = "forces" if row["quantity"] == "finite_differences" else row["quantity"]
    return f"{error(row['error'])} in {quantity}"


def ratio(row: Row, name: str) -> str:
    return times(row[name], row[f"{name}_low"], row[f"{name}_high"])


def _span(low: float, high: float, text: Callable[[float], str] = count) -> str:
    if math.isnan(low + high):
        return MISSING
    return text(low) if low == high else f"{text(low)} to {text(high)}"


def _step(row: Row) -> str:
    return number(1e3 * row["net_seconds"]) if row["status"] == "ok" else row["status"]


def _metric(value: float) -> str:
    return count(value) if float(value).is_integer() else number(value)


def break_even(row: Row) -> str:
    cold, warm = count(row["break_even_cold"]), count(row["break_even_warm"])
    return cold if cold == warm else f"{cold} / {warm}"
