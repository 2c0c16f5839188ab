"""What a record measured, and whether two records are the same or comparable.

Two are the same if their descriptions have no `differences`, and comparable along some axes if
they have none outside those. A field of `config` or `environment` counts unless it is listed here
as harmless, so a new one cannot be forgotten.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from forcebench.records import AXES

# By field. Those of `packages`, `sources` and `files` have one each, such as `packages.e3nn`.
Description = dict[str, Any]

# Keys of the config that say where records go, and how many samples there are.
BOOKKEEPING = (
    "repeats",
    "budget_seconds",
    "min_samples",
    "min_seconds",
    "yardstick",
    "time_limit",
    "memory_limit",
    "profile",
    "out",
    "resume",
    "machine",
)
_HARMLESS = (
    *("date", "fingerprint"),
    *("commit", "dirty", "forcebench_commit", "packages.forcebench"),  # `code` says more
    "config_dirs",  # and so does the config
    "system",  # and `workload`
    *("memory_bytes", "gpu_memory_bytes"),  # two boots of one machine differ in them
)
# The fields that change along each axis. Any other field is an axis of its own.
_AXES = {
    "model": ("model", "checkpoint"),
    "system": ("workload", "labels"),
    "target": ("target", "tf32"),
    "code": ("code", "sources", "files"),
    "software": ("python", "torch", "torch_build", "packages", "compiler", "tf32", "cuda", "ipu"),
    "variables": ("variables",),
    "machine": (
        *("machine", "cpu", "processor", "cores", "instruction_set"),
        *("gpu", "compute_capability"),
    ),
}
_WEIGHTS = ("checkpoint", "trust_checkpoint")


def groups_of(record: Mapping[str, Any]) -> dict[str, str]:
    """The config of its model, strategy, task, system and target, as text that can be compared."""
    config = record.get("config") or {}
    groups = {
        group: {**(config.get(group) or {}), "name": record["cell"][group]} for group in AXES[:-1]
    }
    # A key that is switched off reads like one that an older record does not have.
    groups["strategy"] = {k: value for k, value in groups["strategy"].items() if value is not None}
    groups["target"] = {key: value for key, value in groups["target"].items() if value}
    groups["model"] = {k: v for k, v in groups["model"].items() if v or k not in _WEIGHTS}
    return {group: json.dumps(value, sort_keys=True) for group, value in groups.items()}


def description(record: Mapping[str, Any]) -> Description:
    config, groups = record.get("config") or {}, groups_of(record)
    # The config's `python` is a path. The worker says what it found there.
    found = {key: value for key, value in config.items() if key not in (*BOOKKEEPING, "python")}
    found |= {"checkpoint": None} | record["cell"] | groups | (record.get("environment") or {})
    found |= found.pop("hardware", None) or {}
    for field in ("packages", "sources", "files"):
        found |= {f"{field}.{name}": one for name, one in (found.pop(field, None) or {}).items()}
    if "instruction_set" in json.loads(groups["target"]):  # then it is not the machine's
        found.pop("instruction_set", None)
    if not found.get("workload"):
        found["workload"] = hashlib.sha256(groups["system"].encode()).hexdigest()
    if not (found.get("code") or found.get("fingerprint")):
        found["code"] = (found.get("commit") or "") + "+" * bool(found.get("dirty"))
    return {field: value for field, value in found.items() if field not in _HARMLESS}


def differences(one: Description, other: Description, along: Iterable[str] = ()) -> list[str]:
    """The fields that keep the two from being compared along these axes.

    A field of the axes above may be missing: a killed worker and an older release leave some out,
    and a worker names only the packages that it imported.
    """
    free = _fields(along)
    return sorted(
        field
        for field in one.keys() | other.keys()
        if one.get(field) != other.get(field)
        and _stem(field) not in free
        and ((field in one and field in other) or _stem(field) not in _MAY_BE_MISSING)
    )


def part(described: Description, *axes: str) -> Description:
    fields = _fields(axes)
    return {field: value for field, value in described.items() if _stem(field) in fields}


def comparable_sets(described: Sequence[Description], along: Iterable[str] = ()) -> list[int]:
    """A number for each. Those that share one are all comparable with each other.

    One that lacks a field could belong to several sets, and joins the first.
    """
    free = _fields(along)
    kept = [{k: v for k, v in one.items() if _stem(k) not in free} for one in described]
    # Most differ in a field that all have, and need not be compared one by one.
    common = sorted(set.intersection(*map(set, kept))) if kept else []
    sets: dict[str, dict[int, Description]] = defaultdict(dict)
    numbers: list[int] = []
    for place, one in enumerate(kept):
        near = sets[json.dumps([one[field] for field in common], sort_keys=True)]
        number = next((n for n, known in near.items() if not differences(one, known)), place)
        near[number] = near.get(number, {}) | one
        numbers.append(number)
    return numbers


def _fields(axes: Iterable[str]) -> set[str]:
    return {field for axis in axes for field in _AXES.get(axis, [axis])}


def _stem(field: str) -> str:
    return field.partition(".")[0]


_MAY_BE_MISSING = _fields(_AXES)
