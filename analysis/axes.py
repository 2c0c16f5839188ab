"""Any key as an axis: a column for each, and the cells that are comparable along one."""

import json
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import pandas as pd

from forcebench.records import Record
from forcebench.records.identity import Description, comparable_sets, differences
from forcebench.runner.catalog import unknown
from forcebench.runner.suites import GROUPS

from .identity import shortened, variants
from .scaling import SWEPT
from .tables import cell_table

# Besides the config's keys. With those, they are what a figure's axis or a filter can name.
_FACTS = ("atoms", "structures", "machine", "torch", "commit", "threads", "allocator", "seed")
_RESULTS = (
    *("status", "reason", "processes", "noisy", "seconds", "seconds_low", "seconds_high"),
    *("speedup", "speedup_low", "speedup_high", "atoms_per_second", "peak_bytes"),
    *("setup_cold_seconds", "setup_warm_seconds", "recompilations", "matmul_flops"),
    *("error", "tolerance", "quantity", "command"),
)
# What changes with a key, as axes of `records.identity`. With any other, only the key itself does.
_FOLLOWING = {
    "model": ("model", "software"),
    "model.checkpoint": ("checkpoint",),
    "model.factory": ("sources",),
    "target.tf32": ("tf32",),
    "seed": ("seed", "system"),
    "commit": ("code",),
    **dict.fromkeys(["torch", "python"], ("software",)),
}


def tidy(records: Iterable[Record]) -> pd.DataFrame:
    """A row for each cell, and one plain value in each entry. See `docs/records.md`."""
    cells = cell_table(records)
    nested = [pd.DataFrame(list(cells[x])).add_prefix(f"{x}.") for x in ("errors", "metrics")]
    return pd.concat([keys_of(cells), cells[[*_RESULTS]], *nested], axis="columns")


def keys_of(cells: pd.DataFrame) -> pd.DataFrame:
    keys = pd.DataFrame(list(cells["settings"]), index=cells.index)
    keys = keys.assign(**{name: cells[name] for name in _FACTS})
    order = [*GROUPS, *sorted(set(keys.columns) - {*GROUPS}, key=lambda key: ("." in key, key))]
    # A key that some cells lack would otherwise turn its whole numbers into floats.
    return keys[order].convert_dtypes()


def values_of(cells: pd.DataFrame, key: str) -> "pd.Series[Any]":
    keys = keys_of(cells).dropna(axis="columns", how="all")
    if key not in keys:
        raise unknown("key", key, [one for one in keys.columns if not one.endswith("._target_")])
    return keys[key]


def lines_along(cells: pd.DataFrame, key: str) -> dict[str, pd.DataFrame]:
    """The cells in sets that differ in `key` alone, each named by what tells it from the others."""
    stem = "system" if key in SWEPT else key.partition(".")[0]
    along = _FOLLOWING.get(key, ["system"] if stem == "system" else [] if "." in key else [key])
    described = [_without(row, key) for row in cells.to_dict("records")]
    numbers = pd.Series(comparable_sets(described, along), cells.index)
    lines: dict[int, Description] = {}
    for number, one in zip(numbers, described, strict=True):
        lines[number] = lines.get(number, {}) | one
    names = _names(list(lines.values()), along)
    return {name: cells[numbers == number] for name, number in zip(names, lines, strict=True)}


def _without(row: Mapping[Any, Any], key: str) -> Description:
    """With the system's config too, since its structures' hash may be free to change."""
    described = row["description"] | {"system": row["system_config"]}
    group, _, inner = key.partition(".")
    if key in GROUPS:
        return described | {key: "{}"}
    if inner or key in SWEPT:
        group, left_out = (group, {inner.partition(".")[0]}) if inner else ("system", SWEPT[key])
        config = {k: v for k, v in json.loads(described[group]).items() if k not in left_out}
        return described | {group: json.dumps(config)}
    return described


def _names(lines: list[Description], along: Iterable[str]) -> list[str]:
    parts: list[list[str]] = [[] for _ in lines]
    for group in GROUPS:
        configs = pd.Series([line[group] for line in lines])
        if configs.nunique() > 1:
            for name, alike in configs.groupby(configs.map(lambda x: json.loads(x).get("name"))):
                for place, label in zip(alike.index, variants(str(name), list(alike)), strict=True):
                    parts[place].append(label)
    fields = {field for pair in combinations(lines, 2) for field in differences(*pair, along)}
    # These follow from a model's or a system's name as a rule, so they are the last resort.
    details = {x for x in fields if x.startswith(("workload", "packages", "sources", "torch_"))}
    for chosen in (fields - {*GROUPS} - details, details):
        for line, part in zip(lines, parts, strict=True):
            part += [f"{field} {shortened(line[field])}" for field in sorted(chosen & line.keys())]
        if len(set(names := [", ".join(part) for part in parts])) == len(lines):
            return names
    return [f"{name} #{place}" for place, name in enumerate(names, 1)]
