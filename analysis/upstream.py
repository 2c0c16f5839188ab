"""Our models beside the packages that they reimplement, on equal work and at equal sizes."""

import json
import math
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

import pandas as pd

from .commands import shipped
from .identity import EQUAL_SUBJECT, EQUAL_WORK, WITH_KERNELS
from .tables import interval, is_faster, time_ratio

_NOT_SIZES = {"name", "_target_", "family", "peer", "checkpoint", "trust_checkpoint", "defaults"}


def ladder_table(table: pd.DataFrame) -> pd.DataFrame:
    """Each of our cells that has an upstream counterpart, with upstream's cells before it.

    Rows that share a `ladder` number are compared; `ours` names our model in it, and `tried` counts
    upstream's cells without our kernels. All ratios leave out upstream's `overhead_seconds`, and
    are NaN where either side failed.

    - `over_eager` (`_low`, `_high`), `memory_over_eager`: against `upstream_eager`, the fastest
      upstream model that passed in eager.
    - `over_best` (`_low`, `_high`), `outcome`: against `upstream_best`, the fastest upstream model
      and strategy that passed. The outcome is `faster`, `slower` or, where they overlap, `tie`.
    """
    sizes = map(_sizes, table["model_config"], table["description"])
    sized = table.assign(sizes=pd.Series([*sizes], table.index, object)).dropna(subset="sizes")
    ladders: list[list[dict[Any, Any]]] = []
    for _, rivals in sized.groupby([*EQUAL_WORK, "family", "sizes"], sort=False):
        theirs = rivals[rivals["upstream"]].to_dict("records")
        if not theirs:
            continue
        eager, best = _baselines(theirs)
        tried = int(is_theirs(rivals).sum())
        for _, ours in rivals[~rivals["upstream"]].groupby(EQUAL_SUBJECT, sort=False):
            names = {"ladder": len(ladders), "ours": ours["model"].iloc[0], "tried": tried}
            cells = [*theirs, *ours.to_dict("records")]
            ladders.append([cell | names | _ratios(cell, eager, best) for cell in cells])
    return pd.DataFrame([rung for ladder in ladders for rung in ladder])


def accelerated_table(table: pd.DataFrame) -> pd.DataFrame:
    """A package's own model on our kernels, with the ratios of `ladder_table` over it without."""
    rows = []
    for _, rivals in table[table["upstream"]].groupby(EQUAL_SUBJECT, sort=False):
        cells = rivals.sort_values("net_seconds", kind="stable").to_dict("records")
        ours = list(filter(_is_accelerated, cells))
        if 0 < len(ours) < len(cells):
            tried = {"tried": len(cells) - len(ours)}
            rows.append(ours[0] | tried | _ratios(ours[0], *_baselines(cells)))
    return pd.DataFrame(rows)


def headlines(ladders: pd.DataFrame) -> pd.DataFrame:
    """Our fastest `ok` row of each ladder, or a failed one where none passed."""
    if ladders.empty:
        return ladders
    ours = ladders[~ladders["upstream"]].sort_values(["ladder", "seconds"], kind="stable")
    return ours.drop_duplicates("ladder", ignore_index=True)


def with_both_kinds(
    fastest: Callable[[pd.DataFrame], pd.DataFrame], cells: pd.DataFrame
) -> pd.DataFrame:
    """`fastest(cells)`, each row with its fastest `exact` and `tabulated` row, or None."""
    approximate = cells["approximate"]
    best, subject = fastest(cells), itemgetter(*EQUAL_SUBJECT)
    for kind, kept in (("exact", ~approximate), ("tabulated", approximate | is_theirs(cells))):
        rows = {subject(row): row for row in fastest(cells[kept]).to_dict("records")}
        best[kind] = pd.Series([rows.get(subject(row)) for row in best.to_dict("records")])
    return best


def is_theirs(cells: pd.DataFrame) -> "pd.Series[bool]":
    """Which cells are a package's model with none of our kernels in it."""
    return cells["upstream"] & ~cells["strategy"].str.startswith(WITH_KERNELS)


def _is_accelerated(cell: Mapping[Any, Any]) -> bool:
    return bool(cell["strategy"].startswith(WITH_KERNELS))


def _baselines(theirs: list[dict[Any, Any]]) -> tuple[dict[Any, Any] | None, ...]:
    """Upstream's fastest in eager, and its fastest of all that has none of our kernels in it."""
    eager = [cell for cell in theirs if cell["strategy"] == "eager"]
    return _fastest(eager), _fastest([cell for cell in theirs if not _is_accelerated(cell)])


def _fastest(cells: list[dict[Any, Any]]) -> dict[Any, Any] | None:
    timed = [cell for cell in cells if not math.isnan(cell["net_seconds"])]
    return min(timed, key=lambda cell: cell["net_seconds"], default=None)


def _ratios(
    cell: Mapping[Any, Any], eager: Mapping[Any, Any] | None, best: Mapping[Any, Any] | None
) -> dict[str, Any]:
    ratios: dict[str, Any] = {"outcome": ""}
    for name, baseline in (("eager", eager), ("best", best)):
        values = time_ratio(baseline, cell, "net_seconds") if baseline else (math.nan,) * 3
        if baseline is cell:
            values = (1.0, math.nan, math.nan)
        ratios |= interval(f"over_{name}", values)
    ratios["upstream_eager"] = eager["model"] if eager else ""
    ratios["upstream_best"] = f"{best['model']}, {best['strategy']}" if best else ""
    ratios["upstream_best_seconds"] = best["net_seconds"] if best else math.nan
    their_peak = eager["peak_bytes"] if eager else None
    ratios["upstream_peak_bytes"] = their_peak or math.nan
    ratios["upstream_commands"] = [one["command"] for one in (eager, best) if one]
    ratios["memory_over_eager"] = cell["peak_bytes"] / (their_peak or math.nan)
    if best and not math.isnan(cell["net_seconds"]):
        faster = is_faster(cell, best, "net_seconds")
        slower = is_faster(best, cell, "net_seconds")
        ratios["outcome"] = "faster" if faster else "slower" if slower else "tie"
    return ratios


def _sizes(model_config: str, described: Mapping[str, Any]) -> str | None:
    """The model's sizes as text that can be compared, or None where they are not known."""
    config = json.loads(model_config)
    if config.get("checkpoint"):
        return described["checkpoint"]  # its hash, since the file sets them
    reference = {
        k: v for k, v in shipped("model", config.get("family")).items() if k not in _NOT_SIZES
    }
    if not reference:
        return None
    # Any other key may be a size under upstream's own name, unless it is the value that we ship.
    others = config.keys() - reference.keys() - _NOT_SIZES
    if any(config[key] != shipped("model", config["name"]).get(key) for key in others):
        return None
    if config["name"].endswith("_small") and not config.keys() & reference.keys():
        return None
    sizes = {key: config.get(key, value) for key, value in reference.items()}
    return json.dumps({k: float(v) if type(v) is int else v for k, v in sizes.items()})
