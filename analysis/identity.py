"""Which records belong to one cell, which cells did equal work, and what to call them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from forcebench.records import Record, is_measurement

# A ratio compares cells that agree in all of these.
EQUAL_WORK = [
    "machine",
    "workload_hash",
    "task_config",
    "dtype",
    "target_config",
    "threads",
    "allocator",
    "seed",
]
# Cells that agree in these too differ in their strategy alone.
EQUAL_SUBJECT = [*EQUAL_WORK, "model_config", "torch", "torch_build"]
_CELL = [*EQUAL_SUBJECT, "strategy_config"]

# Known strategies in the order of every table and figure; others follow by name.
STRATEGIES = [
    "eager",
    "functional",
    "compile",
    "custom_op",
    "custom_op_compile",
    "tabulated",
    "tabulated_compile",
    "compile_naive",
    "makers_compile",
]
APPROXIMATE = "tabulated"  # how the names start of the strategies that approximate
WITH_KERNELS = ("custom_op", APPROXIMATE)  # and of those that put our kernels in a package's model
_WEIGHTS = ("checkpoint", "trust_checkpoint")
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
    cells: dict[tuple[Any, ...], list[tuple[dict[str, Any], Record]]] = defaultdict(list)
    for identity, record in described:
        cells[tuple(identity[column] for column in _CELL)].append((identity, record))
    newest = []
    for members in cells.values():
        if any(is_measurement(record) for _, record in members):
            members = [(one, r) for one, r in members if r["status"] != "unavailable"]
        last = max(reversed(members), key=lambda member: is_measurement(member[1]))[0]
        code = (last["run"], last["code"])
        processes = {_process(r): r for one, r in members if (one["run"], one["code"]) == code}
        newest.append((last, list(processes.values())))
    return newest


def with_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Add `workload`, and extend names until cells that cannot be compared read differently."""
    table = table.copy()
    for group in ("model", "strategy", "task", "target"):
        for name, rows in table.groupby(group):
            table.loc[rows.index, group] = _variants(str(name), list(rows[f"{group}_config"]))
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
    return table


def _process(record: Record) -> str:
    """Equal for a file and its copy."""
    return repr([record.get(field) for field in ("repeat", "status", "seconds", "environment")])


def _age(record: Record) -> tuple[str, str]:
    return str((record.get("environment") or {}).get("date") or ""), str(record.get("run") or "")


def _identity(record: Record) -> dict[str, Any]:
    config, environment = record.get("config") or {}, record.get("environment") or {}
    groups = {
        group: {**(config.get(group) or {}), "name": record["cell"][group]}
        for group in ("model", "strategy", "task", "system", "target")
    }
    # A key that is switched off reads like one that an older record does not have.
    groups["strategy"] = {k: value for k, value in groups["strategy"].items() if value is not None}
    groups["target"] = {key: value for key, value in groups["target"].items() if value}
    groups["model"] = {k: v for k, v in groups["model"].items() if v or k not in _WEIGHTS}
    canonical = {group: json.dumps(value, sort_keys=True) for group, value in groups.items()}
    # Without a hash of the structures, only an equal request counts as equal work.
    request = hashlib.sha256(canonical["system"].encode()).hexdigest()
    commit = (environment.get("commit") or "") + "+" * bool(environment.get("dirty"))
    return {
        **record["cell"],
        **{f"{group}_config": text for group, text in canonical.items()},
        "family": groups["model"].get("family") or "",
        "upstream": record["cell"]["model"].startswith("upstream_"),
        "atoms": record.get("atoms"),
        "structures": record.get("structures") or groups["system"].get("structures"),
        "machine": environment.get("machine") or "",
        "workload_hash": environment.get("workload") or request,
        "threads": config.get("threads") or environment.get("threads") or 0,
        "allocator": config.get("allocator") or environment.get("allocator") or "",
        "seed": config.get("seed") or 0,
        "interpreter": config.get("python") or groups["model"].get("peer") or "",
        "torch": environment.get("torch") or "",
        "torch_build": str(environment.get("torch_build") or ""),
        "checkpoint": environment.get("checkpoint") or "",
        "run": record.get("run") or "",
        "commit": commit,
        # A run can be resumed across commits that leave the measured code as it was.
        "code": environment.get("fingerprint") or commit,
    }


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


def _variants(name: str, configs: list[str]) -> list[str]:
    """One name for each config: `mace (channels=64)` if another `mace` has other channels."""
    parsed = [json.loads(config) for config in configs]
    keys = sorted({key for one in parsed for key in one if one[key] != parsed[0].get(key)})
    keys += sorted({key for key in parsed[0] for one in parsed if key not in one} - set(keys))
    details = [
        ", ".join(f"{key}={one[key]}" for key in keys if one.get(key) is not None) for one in parsed
    ]
    return [f"{name} ({detail})" if detail else name for detail in details]


def workload(row: Mapping[Any, Any]) -> str:
    path = json.loads(row["system_config"]).get("path")
    parts = [str(path).rpartition("/")[2] if path else row["system"]]
    if pd.notna(row["structures"]) and row["structures"] > 1:
        parts.append(f"{row['structures']:,.0f} structures")
    if pd.notna(row["atoms"]):
        parts.append(f"{row['atoms']:,.0f} atoms")
    return ", ".join([*parts, row["conditions"]] if row["conditions"] else parts)
