"""The tables of docs/study.md, from the `study` suite's cells."""

import json
from collections.abc import Callable

import numpy as np
import pandas as pd

from .identity import in_order
from .listings import Columns, Listing, Row, all_cells, entries, listing_of, verbatim
from .tables import interval, time_ratio
from .units import error, number, times

USUAL = "usual"
_FAMILIES = ["mace", "tensornet", "schnet", "deepmd", "pme"]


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
            found |= interval("slowdown", time_ratio(row, usual))
        if model == "pme_cached":
            plain = rows["pme", strategy, task, condition]
            found |= interval("cache_gain", time_ratio(plain, row, "relative"))
            found["uncached_seconds"] = plain["seconds"]
        ratios.append(found)
    return _by_family(cells.join(pd.DataFrame(ratios, index=cells.index)))


def _by_family(cells: pd.DataFrame) -> pd.DataFrame:
    order = cells["family"].map(lambda family: (*_FAMILIES, family).index(family))
    return cells.loc[order.sort_values(kind="stable").index]


def ours(cells: pd.DataFrame, *tasks: str) -> pd.DataFrame:
    return cells[~cells["upstream"] & (cells["condition"] == USUAL) & cells["task"].isin(tasks)]


def routes(cells: pd.DataFrame, *tasks: str) -> Listing:
    names = ["model", "task"] if len(tasks) > 1 else ["model"]
    return _by_strategy(ours(cells, *tasks), names, {})


def varied(cells: pd.DataFrame) -> pd.DataFrame:
    """The training cells that were run under every condition, by model, the usual one first."""
    trained = cells.query("task == 'train'")
    counts = trained.groupby(["model", "strategy"])["condition"].transform("nunique")
    chosen = trained[counts == trained["condition"].nunique()]
    chosen = chosen.sort_values("condition", key=lambda names: names.where(names != USUAL, ""))
    return _by_family(chosen)


def conditions(cells: pd.DataFrame) -> Listing:
    more = {"eager's time over usual": lambda r: _gain(r, "slowdown") * (r["condition"] != USUAL)}
    labels = {"condition": {"one_thread": "one thread", "stock": "stock heap"}}
    return _by_strategy(varied(cells).replace(labels), ["model", "condition"], more)


def costs(cells: pd.DataFrame) -> Listing:
    built = ours(cells, "train").query("status == 'ok' and strategy != 'functional'")
    return all_cells(built).only(
        *("model", "strategy", "peak (MB)", "matmul share (%)", "set-up, cold (s)"),
        *("set-up, warm (s)", "break-even, cold / warm", "error"),
    )


def deepmd_kit(cells: pd.DataFrame) -> Listing:
    return all_cells(cells[cells["upstream"]]).only(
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


def over_cpu(cells: pd.DataFrame) -> pd.DataFrame:
    """The `targets` suite, with `runtime`, and `over_cpu`: the speed over eager on the CPU."""
    cells = cells.assign(runtime=[json.loads(one)["name"] for one in cells["target_config"]])
    keys = ["model", "task", "atoms"]
    eager = cells.query("runtime == 'cpu' and strategy == 'eager'").set_index(keys)["seconds"]
    cells = cells.join(eager.rename("cpu_seconds"), on=keys)
    return cells.assign(over_cpu=cells["cpu_seconds"] / cells["seconds"])


def _by_strategy(cells: pd.DataFrame, names: list[str], more: Columns) -> Listing:
    """A line for each subject: eager's time, then every other strategy's speed over it."""
    lines = []
    for _, rivals in cells.groupby(names, sort=False):
        rows = {row["strategy"]: row for row in rivals.to_dict("records")}
        lines.append(rows["eager"] | {"rivals": rows})
    others = in_order(set(cells["strategy"]) - {"eager"})
    columns = {
        **verbatim(*names),
        "eager (ms)": lambda r: number(1e3 * r["seconds"]),
        **more,
        **entries("rivals", others, lambda row: _gain(row, "speedup")),
    }
    return listing_of("Speed over eager", "", pd.DataFrame(lines), columns)


def _gain(row: Row, name: str) -> str:
    if row["status"] != "ok":
        return row["status"]
    return times(row[name], row[f"{name}_low"], row[f"{name}_high"])


TABLES: dict[str, Callable[[pd.DataFrame], Listing]] = {
    "training_routes": lambda cells: routes(cells, "train"),
    "force_routes": lambda cells: routes(cells, "forces"),
    "other_tasks": lambda cells: routes(cells, "stress", "hvp"),
    "costs": costs,
    "deepmd_kit": deepmd_kit,
    "pme_cache_gain": pme_cache,
    "conditions": conditions,
}
