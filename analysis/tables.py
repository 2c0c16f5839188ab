"""The tidy table that every figure and page reads, and its winners. Needs no matplotlib."""

import math
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from forcebench.errors import InputError
from forcebench.records import Record
from forcebench.runner.pairing import PROCESSES_FOR_INTERVAL, bursts_of, paired_ratio

from .commands import command
from .identity import APPROXIMATE, EQUAL_SUBJECT, in_order, newest_cells, with_labels, with_sets


def cell_table(records: Iterable[Record]) -> pd.DataFrame:
    """One row for each cell, with its processes merged. What was not measured is NaN.

    - `model`, `strategy`, `task`, `system`, `target`, `dtype`, `workload`: names. Two configs
      under one name are told apart, as in `mace (channels=64)`.
    - `model.name` and its like: the plain names. `settings`: the config, by keys such as
      `model.channels`.
    - `description`, and the columns of `identity.SETS`: what may be compared. `unlike` lists the
      fields that keep a cell from a ratio with one that would otherwise read the same.
    - `status`, `reason`, `expected`, `as_declared`: one failed process fails the cell, which then
      keeps its errors and has no times.
    - `command`: measures the cell again.
    - `approximate`: whether it read tables, as `auto` may.
    - `noisy`: whether other work ran while any of its processes was timed.
    - `error`, `tolerance`, `quantity`: the error nearest to its limit; infinite for a NaN output.
      `errors` has the largest of each quantity.
    - `curves`, `packages`: those of the newest process.
    - `seconds`: the median of the processes' medians. `seconds_low` and `seconds_high` are their
      range or, with fewer than three `processes`, the samples' 10th and 90th percentiles.
    - `net_seconds` (`_low`, `_high`): the same, less each process's median `overhead_seconds`.
    - `relative` (`_low`, `_high`): the same, of each step over the yardstick that followed it.
    - `bursts`, `net_bursts`: for `time_ratio`.
    - `speedup` (`_low`, `_high`), `memory_ratio`, `break_even_cold`, `break_even_warm`: against
      the same model in eager. Break-even is in steps, and infinite for a slower strategy.
    - `atoms_per_second`, `peak_bytes`, `setup_cold_seconds`, `setup_warm_seconds`,
      `recompilations`, `metrics` (a dict of medians).
    - `matmul_share`: the time of the `matmul_flops` at the machine's rate, over `seconds`.
    """
    cells = newest_cells(records)
    if not cells:
        raise InputError("there are no records to analyse")
    rows = [
        {
            **identity,
            **_verdict(processes),
            **_measurements(processes),
            "command": command(processes[-1]),
            "curves": processes[-1].get("curves") or {},
            "packages": processes[-1]["environment"].get("packages") or {},
        }
        for identity, processes in cells
    ]
    table = with_labels(with_sets(pd.DataFrame(rows).astype({"atoms": float, "structures": float})))
    table["atoms_per_second"] = table["atoms"] / table["seconds"]
    has_tables = table["metrics"].map(lambda metrics: bool(metrics.get("table_pieces")))
    table["approximate"] = table["strategy"].str.startswith(APPROXIMATE) | has_tables
    subject = itemgetter(*EQUAL_SUBJECT)
    labelled = table.to_dict("records")
    eager = {subject(row): row for row in labelled if row["strategy"] == "eager"}
    table = table.join(pd.DataFrame([_against(eager.get(subject(row)), row) for row in labelled]))
    table["position"] = table["strategy"].map(in_order(table["strategy"]).index)
    order = ["upstream", "model", "task", "system", "structures", "atoms", "workload", "position"]
    return table.sort_values(order, ignore_index=True).drop(columns="position")


def winners(table: pd.DataFrame) -> pd.DataFrame:
    """The fastest `ok` row for each model, task and workload that has one.

    `ties` lists the other `ok` strategies that the winner is not surely faster than, and
    `failed` the strategies that did not pass.
    """
    fastest, ties, failed = [], [], []
    for _, rivals in table.groupby(EQUAL_SUBJECT, sort=False):
        ranked = rivals[rivals["seconds"].notna()].sort_values("seconds", kind="stable")
        if ranked.empty:
            continue
        best, *others = ranked.to_dict("records")
        fastest.append(ranked.index[0])
        ties.append([other["strategy"] for other in others if not is_faster(best, other)])
        failed.append(list(rivals.loc[rivals["status"] != "ok", "strategy"]))
    names = pd.DataFrame({"ties": ties, "failed": failed})
    return table.loc[fastest].reset_index(drop=True).join(names)


def time_ratio(
    baseline: Mapping[Any, Any], subject: Mapping[Any, Any], column: str = "seconds"
) -> tuple[float, float, float]:
    """How many times faster `subject` is, with an interval if there are three processes a side.

    Processes that took turns are paired. For others the interval is the least and most over all
    pairs of processes. That needs no model of the noise: with three a side it is the 90 %
    Mann-Whitney interval, and it excludes 1 exactly when the two cells do not overlap.
    """
    # Paired bursts need no yardstick, so `relative` takes the plain ones.
    bursts = "net_bursts" if column == "net_seconds" else "bursts"
    pairs = len(baseline[bursts].keys() & subject[bursts].keys())
    if pairs >= min(PROCESSES_FOR_INTERVAL, max(baseline["processes"], subject["processes"])):
        return paired_ratio(baseline[bursts], subject[bursts])
    ratio = baseline[column] / subject[column]
    if min(baseline["processes"], subject["processes"]) < PROCESSES_FOR_INTERVAL:
        return ratio, math.nan, math.nan
    low, high = f"{column}_low", f"{column}_high"
    return ratio, baseline[low] / subject[high], baseline[high] / subject[low]


def is_faster(cell: Mapping[Any, Any], other: Mapping[Any, Any], column: str = "seconds") -> bool:
    """Surely: by the ratio's interval or, without one, by the spreads of the two cells' times."""
    low = time_ratio(other, cell, column)[1]
    return bool(cell[f"{column}_high"] < other[f"{column}_low"] if math.isnan(low) else low > 1)


def interval(name: str, values: Iterable[float]) -> dict[str, float]:
    """A value and its two ends, as the columns `name`, `name_low` and `name_high`."""
    return dict(zip([name, f"{name}_low", f"{name}_high"], values, strict=True))


def _verdict(processes: list[Record]) -> dict[str, Any]:
    # A wrong answer matters more than a crash of another process.
    worst = max(processes, key=lambda one: (one["status"] != "ok", one["status"] == "wrong"))
    expected = worst.get("expected") or "ok"
    errors = [
        (
            math.inf if error is None else error,
            (process.get("tolerances") or {}).get(quantity) or math.nan,
            quantity,
        )
        for process in processes
        for quantity, error in (process.get("errors") or {}).items()
    ]
    error, tolerance, quantity = max(
        errors,
        key=lambda one: (np.nan_to_num(one[0] / one[1]), one[0]),
        default=(math.nan, math.nan, ""),
    )
    return {
        "status": worst["status"],
        "reason": worst.get("reason") or "",
        "expected": expected,
        "as_declared": all(process["status"] == expected for process in processes),
        "processes": len(processes),
        "noisy": any(process.get("noisy") for process in processes),
        "error": error,
        "tolerance": tolerance,
        "quantity": quantity,
        "errors": {name: value for value, _, name in sorted(errors)},
    }


def _measurements(processes: list[Record]) -> dict[str, Any]:
    passed = processes if all(process["status"] == "ok" for process in processes) else []
    samples = [np.array(one["seconds"]) for one in passed if one.get("seconds")]
    overheads = [
        _median(one.get("overhead_seconds") or [0]) for one in passed if one.get("seconds")
    ]
    net = [times - overhead for times, overhead in zip(samples, overheads, strict=True)]
    times = _times("seconds", samples)
    paced = passed if all(one.get("yardstick_seconds") for one in passed) else []
    relative = [np.divide(one["seconds"], one["yardstick_seconds"]) for one in paced]

    def field(name: str) -> list[float]:
        return [process[name] for process in passed if process.get(name) is not None]

    def setup(cache: str) -> float:
        # A strategy that builds nothing costs the same either way.
        alike = [one for one in passed if one.get("setup_cache") in (cache, None)]
        return _median(one.get("setup_seconds") for one in alike)

    metrics = [process.get("metrics") or {} for process in passed]
    names = dict.fromkeys(name for one in metrics for name in one)
    matmul_seconds = _median(field("matmul_flops")) / (_median(field("matmul_rate")) or math.nan)
    return {
        **times,
        **_times("net_seconds", net),
        **_times("relative", relative),
        "bursts": bursts_of(passed),
        "net_bursts": bursts_of(passed, net=True),
        "overhead_seconds": _median(overheads),
        "peak_bytes": float(max(field("peak_bytes"), default=math.nan)),
        "setup_cold_seconds": setup("cold"),
        "setup_warm_seconds": setup("warm"),
        "recompilations": float(max(field("recompilations"), default=math.nan)),
        "matmul_flops": _median(field("matmul_flops")),
        "matmul_share": matmul_seconds / times["seconds"],
        "metrics": {name: _median(one.get(name) for one in metrics) for name in names},
    }


def _times(name: str, samples: list[np.ndarray[Any, Any]]) -> dict[str, float]:
    medians = [float(np.median(one)) for one in samples]
    low = high = math.nan
    if len(medians) >= PROCESSES_FOR_INTERVAL:
        low, high = min(medians), max(medians)
    elif medians:
        low, high = np.percentile(np.concatenate(samples), [10, 90])
    values = interval(name, [_median(medians), low, high])
    # An overhead that was measured as longer than the whole call leaves nothing to compare.
    return {key: float(value) if value > 0 else math.nan for key, value in values.items()}


def _median(values: Iterable[Any]) -> float:
    numbers = [value for value in values if isinstance(value, int | float)]
    return float(np.median(numbers)) if numbers else math.nan


def _against(eager: Mapping[Any, Any] | None, cell: Mapping[Any, Any]) -> dict[str, float]:
    names = ["speedup", "speedup_low", "speedup_high", "memory_ratio"]
    ratios = dict.fromkeys([*names, "break_even_cold", "break_even_warm"], math.nan)
    if eager is None:
        return ratios
    ratios["memory_ratio"] = cell["peak_bytes"] / (eager["peak_bytes"] or math.nan)
    if eager is cell:
        return ratios | {"speedup": cell["seconds"] / cell["seconds"]}
    ratios |= interval("speedup", time_ratio(eager, cell))
    saved = eager["seconds"] - cell["seconds"]
    eager_setup = np.fmin(eager["setup_cold_seconds"], eager["setup_warm_seconds"])
    for cache in ("cold", "warm"):
        extra = np.maximum(cell[f"setup_{cache}_seconds"] - eager_setup, 0)
        ratios[f"break_even_{cache}"] = math.inf if saved <= 0 else float(np.ceil(extra / saved))
    return ratios
