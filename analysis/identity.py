"""Cells from records, the sets of cells that can be compared, and what to call them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import pandas as pd

from forcebench.records import Record, is_measurement
from forcebench.records.identity import comparable_sets, description, differences, groups_of

# Columns that number sets of cells, and the axes along which the cells of a set are comparable.
SETS = {
    "same_subject": ("strategy",),
    "same_work": ("strategy", "model", "software"),
    "same_but_size": ("strategy", "system"),
    "same_but_target": ("strategy", "target", "threads"),
}
EQUAL_SUBJECT, EQUAL_WORK = ["same_subject"], ["same_work"]

# Known strategies in the order of every table and figure; others follow by name.
STRATEGIES = [
    "eager",
    "functional",
    "compile",
    "custom_op",
    "custom_op_compile",
    "tabulated",
    "tabulated_compile",
    "auto",
    "compile_naive",
    "makers_compile",
]
APPROXIMATE = "tabulated"  # how the names start of the strategies that approximate
# And of those that put our kernels in a package's model.
WITH_KERNELS = ("auto", "custom_op", APPROXIMATE)
_CONDITIONS = {
    "dtype": "{}",
    "target": "{}",
    "threads": "threads={}",
    "allocator": "{} heap",
    "seed": "seed={}",
    "machine": "on {}",
}


def in_order(strategies: Iterable[str]) -> list[str]:
    present = set(strategies)
    return [name for name in STRATEGIES if name in present] + sorted(present - set(STRATEGIES))


def newest_cells(records: Iterable[Record]) -> list[tuple[dict[str, Any], list[Record]]]:
    """Each cell's identity and its processes, from the newest run that measured it."""
    described = [(_identity(record), record) for record in sorted(records, key=_age)]
    _fill_in(described)
    # Newest first, so that a killed worker's record joins the newest cell that it fits.
    numbers = comparable_sets([one["description"] for one, _ in reversed(described)], ["code"])
    cells: dict[int, list[tuple[dict[str, Any], Record]]] = defaultdict(list)
    for number, member in zip(reversed(numbers), described, strict=True):
        cells[number].append(member)
    return [_newest(members) for members in cells.values()]


def _newest(members: list[tuple[dict[str, Any], Record]]) -> tuple[dict[str, Any], list[Record]]:
    if any(is_measurement(record) for _, record in members):
        members = [(one, record) for one, record in members if record["status"] != "unavailable"]
    last = max(reversed(members), key=lambda member: is_measurement(member[1]))[0]
    processes = {}
    for one, record in members:
        if one["run"] == last["run"] and not differences(one["description"], last["description"]):
            processes[json.dumps(record, sort_keys=True)] = record  # so a copy counts once
            last["description"] = one["description"] | last["description"]
    return last, list(processes.values())


def with_sets(table: pd.DataFrame) -> pd.DataFrame:
    described = list(table["description"])
    return table.assign(
        **{name: list(map(str, comparable_sets(described, along))) for name, along in SETS.items()}
    )


def with_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Add `workload`, and extend names until cells that cannot be compared read differently."""
    table = table.copy()
    for group in ("model", "strategy", "task", "target"):
        # No ratio spans two families, so each may have a task's keys at values of its own.
        for (name, *_), rows in table.groupby([group, *["family"] * (group == "task")]):
            table.loc[rows.index, group] = variants(str(name), list(rows[f"{group}_config"]))
    for _, rows in table.groupby("model"):
        for column, form in (("torch", " (torch {})"), ("torch_build", " (build {:.12})")):
            same = table.loc[rows.index].groupby("model")[column].transform("nunique") == 1
            mixed = rows.index[~same]
            table.loc[mixed, "model"] += rows.loc[mixed, column].map(form.format).astype(str)

    varying = [column for column in _CONDITIONS if table[column].nunique() > 1]
    table["conditions"] = [
        ", ".join(_CONDITIONS[column].format(row[column]) for column in varying)
        for row in table.to_dict("records")
    ]
    table["workload"] = [workload(row) for row in table.to_dict("records")]
    alike = table.groupby("workload")["workload_hash"].transform("nunique") > 1
    table.loc[alike, "workload"] += " #" + table.loc[alike, "workload_hash"].str[:6]
    table["unlike"] = [[] for _ in table.index]
    _name_differences(table, "family", "same_work")
    _name_differences(table, "model", "same_subject")
    return table


def _name_differences(table: pd.DataFrame, name: str, sets: str) -> None:
    """Cells that still read alike and have no ratio get the fields that differ, in `unlike` too."""
    for _, rows in table.groupby([name, "task", "workload"]):
        lacks_a_ratio = rows.loc[rows["status"] == "ok", sets].nunique() > 1
        if not (lacks_a_ratio or rows.duplicated(["model", "strategy"]).any()):
            continue
        pairs = combinations(rows["description"], 2)
        fields = sorted({field for pair in pairs for field in differences(*pair, SETS[sets])})
        table.loc[rows.index, "workload"] += [
            "".join(f", {field} {shortened(one[field])}" for field in fields if field in one)
            for one in rows["description"]
        ]
        for unlike in rows["unlike"]:
            unlike.extend(fields)


def shortened(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={one}" for key, one in value.items()) or "unset"
    return re.sub(r"\b([0-9a-f]{8})[0-9a-f]{8,}", r"\1", str(value))


def _age(record: Record) -> tuple[str, str]:
    return str((record.get("environment") or {}).get("date") or ""), str(record.get("run") or "")


def _identity(record: Record) -> dict[str, Any]:
    config, environment = record.get("config") or {}, record.get("environment") or {}
    canonical, described = groups_of(record), description(record)
    groups = {group: json.loads(text) for group, text in canonical.items()}
    commit = (environment.get("commit") or "") + "+" * bool(environment.get("dirty"))
    return {
        **record["cell"],
        **{f"{group}_config": text for group, text in canonical.items()},
        **{f"{group}.name": record["cell"][group] for group in groups},
        "settings": _flat(config) | record["cell"],
        "family": groups["model"].get("family") or "",
        "upstream": record["cell"]["model"].startswith("upstream_"),
        "atoms": record.get("atoms"),
        "structures": record.get("structures") or groups["system"].get("structures"),
        "machine": environment.get("machine") or "",
        "workload_hash": described["workload"],
        "threads": config.get("threads") or environment.get("threads") or 0,
        "allocator": config.get("allocator") or environment.get("allocator") or "",
        "seed": config.get("seed") or 0,
        "interpreter": config.get("python") or groups["model"].get("peer") or "",
        "torch": environment.get("torch") or "",
        "torch_build": str(environment.get("torch_build") or ""),
        "run": record.get("run") or "",
        "commit": commit,
        "description": described,
    }


def _flat(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By the keys of the command line, such as `model.channels`. Lists become tuples."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif not (prefix and key == "name"):
            flat[prefix + key] = _hashable(value)
    return flat


def _hashable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return json.dumps(value) if isinstance(value, dict) else value


def _fill_in(described: list[tuple[dict[str, Any], Record]]) -> None:
    """A worker that was killed reported nothing, so take its facts from its neighbours."""
    for facts, shared in (
        (("atoms",), ("workload_hash",)),
        (("structures",), ("workload_hash",)),
        (("torch", "torch_build"), ("machine", "interpreter", "run")),
        (("torch", "torch_build"), ("machine", "interpreter")),
    ):
        known = {tuple(one[k] for k in shared): one for one, _ in described if one[facts[0]]}
        for identity, _ in described:
            source = known.get(tuple(identity[k] for k in shared))
            if source and not identity[facts[0]]:
                identity.update({fact: source[fact] for fact in facts})


def variants(name: str, configs: list[str]) -> list[str]:
    """One name for each config: `mace (channels=64)` if another `mace` has other channels."""
    parsed = [json.loads(config) for config in configs]
    keys = sorted({key for one in parsed for key in one if one[key] != parsed[0].get(key)})
    keys += sorted({key for key in parsed[0] for one in parsed if key not in one} - set(keys))
    details = [
        ", ".join(f"{key}={one[key]}" for key in keys if one.get(key) is not None) for one in parsed
    ]
    return [f"{name} ({detail})" if detail else name for detail in details]


def workload(row: Mapping[Any, Any]) -> str:
    path = row["settings"].get("system.path")
    parts = ["/".join(str(path).split("/")[-2:]) if path else row["system"]]
    if pd.notna(row["structures"]) and row["structures"] > 1:
        parts.append(f"{row['structures']:,.0f} structures")
    if pd.notna(row["atoms"]):
        parts.append(f"{row['atoms']:,.0f} atoms")
    if row["settings"].get("model.checkpoint"):
        parts.append("saved weights")
    return ", ".join([*parts, row["conditions"]] if row["conditions"] else parts)
