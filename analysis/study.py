"""The tables of docs/study.md, from the `study` suite's cells."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from forcebench.records.identity import differences

from .identity import in_order
from .listings import Listing, Row, all_cells, break_even, entries, listing_of, ratio, verbatim
from .names import model_title
from .tables import interval, time_ratio
from .units import MEGABYTE, count, error, number, times

USUAL = "usual"
_FAMILIES = ["mace", "tensornet", "schnet", "deepmd", "pme"]
_OTHER_TASKS = ["stress", "hvp", "hessian"]
_CONDITION_TITLES = {"one_thread": "one thread", "stock": "stock heap"}


def described(cells: pd.DataFrame) -> pd.DataFrame:
    """Adds `condition`: the one setting that is not the usual, and the ratios that need it.

    - `slowdown` (`_low`, `_high`): the time over the same cell's in the usual conditions.
    - `cache_gain` (`_low`, `_high`): for `pme_cached`, its speed over `pme`, by the yardstick.
    """
    unusual = {
        "float64": cells["dtype"] == "float64",
        "stock": cells["allocator"] == "stock",
        "one_thread": cells["threads"] == 1,
    }
    cells = cells.assign(condition=np.select(list(unusual.values()), list(unusual), USUAL))
    keys = ["model", "strategy", "task", "condition"]
    rows = {tuple(row[key] for key in keys): row for row in cells.to_dict("records")}
    ratios = []
    for (model, strategy, task, condition), row in rows.items():
        found: dict[str, float] = {}
        if usual := rows.get((model, strategy, task, USUAL)):
            found |= interval("slowdown", _ratio(row, usual, ["dtype", "allocator", "threads"]))
        if model == "pme_cached":
            plain = rows["pme", strategy, task, condition]
            found |= interval("cache_gain", _ratio(plain, row, ["model"], "relative"))
            found["uncached_seconds"] = plain["seconds"]
        ratios.append(found)
    return _by_family(cells.join(pd.DataFrame(ratios, index=cells.index)))


def _ratio(
    baseline: Row, subject: Row, along: Iterable[str], column: str = "seconds"
) -> tuple[float, float, float]:
    if differences(baseline["description"], subject["description"], along):
        return math.nan, math.nan, math.nan
    return time_ratio(baseline, subject, column)


def _by_family(cells: pd.DataFrame) -> pd.DataFrame:
    order = cells["family"].map(lambda family: (*_FAMILIES, family).index(family))
    return cells.loc[order.sort_values(kind="stable").index]


def ours(cells: pd.DataFrame, *tasks: str) -> pd.DataFrame:
    """Our five families in the usual conditions, on these tasks or on all."""
    cells = cells[cells["model"].isin(_FAMILIES) & (cells["condition"] == USUAL)]
    return cells[cells["task"].isin(tasks)] if tasks else cells


def routes(cells: pd.DataFrame, task: str) -> Listing:
    def entry(row: Row) -> str:
        is_baseline = row["strategy"] == "eager"
        return f"{number(1e3 * row['seconds'])} ms" if is_baseline else _gain(row, "speedup")

    return _by_model(ours(cells, task), "strategy", entry)


def other_tasks(cells: pd.DataFrame) -> Listing:
    kernels = ours(cells, *_OTHER_TASKS).query("strategy == 'custom_op'")
    return _by_model(kernels, "task", lambda row: _gain(row, "speedup"))


def memory(cells: pd.DataFrame) -> Listing:
    trained = ours(cells, "train").query("status == 'ok'")
    return _by_model(trained, "strategy", lambda row: number(row["peak_bytes"] / MEGABYTE))


def setup(cells: pd.DataFrame) -> Listing:
    def entry(row: Row) -> str:
        cold, warm = (number(row[f"setup_{cache}_seconds"], 2) for cache in ("cold", "warm"))
        return f"{cold} / {warm} ({break_even(row)})"

    built = ours(cells, "train").query("status == 'ok' and strategy not in ('eager', 'functional')")
    return _by_model(built, "strategy", entry)


def varied(cells: pd.DataFrame) -> pd.DataFrame:
    """The training cells that were run under every condition, by model, the usual one first."""
    trained = cells.query("task == 'train'")
    counts = trained.groupby(["model", "strategy"])["condition"].transform("nunique")
    chosen = trained[counts == trained["condition"].nunique()]
    chosen = chosen.sort_values("condition", key=lambda names: names.where(names != USUAL, ""))
    return _by_family(chosen)


def conditions(cells: pd.DataFrame) -> Listing:
    """A line for each model and condition: eager's time, then the others' speed over it."""
    cells = varied(cells).replace({"condition": _CONDITION_TITLES})
    lines = []
    for _, rivals in cells.groupby(["model", "condition"], sort=False):
        rows = {row["strategy"]: row for row in rivals.to_dict("records")}
        lines.append(rows["eager"] | {"rivals": rows})
    others = in_order(set(cells["strategy"]) - {"eager"})
    columns = {
        "model": lambda r: model_title(r["model"]),
        **verbatim("condition"),
        "eager (ms)": lambda r: number(1e3 * r["seconds"]),
        "eager's time over usual": lambda r: _gain(r, "slowdown") * (r["condition"] != USUAL),
        **entries("rivals", others, lambda row: _gain(row, "speedup")),
    }
    return listing_of("Speed over eager", "", pd.DataFrame(lines), columns)


def deepmd_kit(cells: pd.DataFrame) -> Listing:
    """The package's two models, and our DPA-3, which has the same two layers."""
    chosen = cells.query("task == 'train' and (family == 'dpa3' or model == 'upstream_deepmd')")
    chosen = chosen.sort_values(["family", "upstream"], ascending=[True, False], kind="stable")
    return all_cells(chosen.assign(model=chosen["model"].map(model_title))).only(
        *("model", "strategy", "status", "step (ms)", "speed-up", "peak (MB)"),
        *("matmul share (%)", "error"),
    )


def pme_cache(cells: pd.DataFrame) -> Listing:
    columns = {
        **verbatim("task", "strategy"),
        "uncached (ms)": lambda r: number(1e3 * r["uncached_seconds"]),
        "gain from the cache": lambda r: _gain(r, "cache_gain"),
        "error": lambda r: error(r["error"]),
    }
    return listing_of("The safe cache", "", cells.query("model == 'pme_cached'"), columns)


def trained_models(cells: pd.DataFrame) -> Listing:
    def rmse(row: Row) -> str:
        return number(1e3 * row["metrics"]["label_rmse_ev_per_angstrom"])

    columns = {
        "model": lambda r: model_title(r["model"]),
        "held-out frames": lambda r: r["workload"].removesuffix(", saved weights"),
        "force RMSE, package (meV/Å)": lambda r: rmse(r["package"]),
        "ours, tabulated": rmse,
    }
    return listing_of("The trained models", "", _beside_packages(cells, "forces"), columns)


def trajectories(cells: pd.DataFrame) -> Listing:
    def both(row: Row, metric: str, scale: float = 1.0) -> str:
        return " / ".join(number(scale * x["metrics"][metric]) for x in (row, row["package"]))

    def picoseconds(row: Row) -> str:
        return number(row["settings"]["task.steps"] * row["settings"]["task.timestep"] / 1e3)

    columns = {
        "model": lambda r: model_title(r["model"]),
        "atoms": lambda r: count(r["atoms"]),
        "ps": picoseconds,
        "ns/day": lambda r: both(r, "ns_per_day"),
        "speed-up": lambda r: times(*time_ratio(r["package"], r, "net_seconds")),
        "mean temperature (K)": lambda r: both(r, "temperature_kelvin"),
        "drift (meV/atom/ps)": lambda r: both(r, "energy_drift_ev_per_atom_ps", 1e3),
    }
    return listing_of("Dynamics, ours / the package's", "", _beside_packages(cells, "nve"), columns)


def _beside_packages(cells: pd.DataFrame, task: str) -> pd.DataFrame:
    """Our tabulated cells, each with its package's eager one in `package`."""
    cells = cells[(cells["task.name"] == task) & (cells["status"] == "ok")]
    theirs = cells.query("upstream and strategy == 'eager'").to_dict("records")
    packages = {row["family"]: row for row in theirs}
    tabulated = cells.query("strategy == 'tabulated_compile'")
    return tabulated.assign(package=tabulated["family"].map(packages.get))


def over_cpu(cells: pd.DataFrame) -> pd.DataFrame:
    """The `targets` suite, with `runtime`, and `over_cpu`: the speed over eager on the CPU."""
    cells = cells.assign(runtime=cells["target.name"])
    keys = ["same_but_target", "threads"]
    eager = cells.query("runtime == 'cpu' and strategy == 'eager'").set_index(keys)["seconds"]
    cells = cells.join(eager.rename("cpu_seconds"), on=keys)
    return cells.assign(over_cpu=cells["cpu_seconds"] / cells["seconds"])


def _by_model(cells: pd.DataFrame, key: str, entry: Callable[[Row], str]) -> Listing:
    """A line for each strategy or task, and a column for each model."""
    rows = cells.to_dict("records")
    names = in_order(cells[key]) if key == "strategy" else _OTHER_TASKS
    lines = [
        {key: name, "cells": {model_title(row["model"]): row for row in rows if row[key] == name}}
        for name in names
    ]
    columns = {**verbatim(key), **entries("cells", map(model_title, _FAMILIES), entry)}
    return listing_of(f"By {key}", "", pd.DataFrame(lines), columns)


def _gain(row: Row, name: str) -> str:
    return ratio(row, name) if row["status"] == "ok" else row["status"]


TABLES: dict[str, Callable[[pd.DataFrame], Listing]] = {
    "training_routes": lambda cells: routes(cells, "train"),
    "force_routes": lambda cells: routes(cells, "forces"),
    "other_tasks": other_tasks,
    "training_memory": memory,
    "training_setup": setup,
    "deepmd_kit": deepmd_kit,
    "pme_cache_gain": pme_cache,
    "conditions": conditions,
    "trained_models": trained_models,
    "trajectories": trajectories,
}
