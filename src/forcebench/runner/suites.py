"""A suite's blocks, spelled out as cells."""

import json
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from forcebench.errors import InputError
from forcebench.records.identity import BOOKKEEPING

GROUPS = ("model", "strategy", "task", "system", "target")
# Names the file in which `make bench` hands asv's plugin its records, by cell.
CHANNEL = "ASV_FORCEBENCH_CHANNEL"

# Values by their key on the command line, such as `model` or `system.atoms`.
Settings = dict[str, Any]


class Entry(NamedTuple):
    settings: Settings
    expect: list[Any]


def expand_suite(suite: Mapping[str, Any]) -> list[Entry]:
    """Each block's product of axes, in the order written: the last axis changes fastest."""
    where = f"suite {suite.get('name')}"
    _check_shape(suite, where, name=str, description=str, blocks=list, overrides=dict, expect=list)
    entries = []
    for number, block in enumerate(suite.get("blocks", []), start=1):
        _check_shape(block, f"block {number} of {where}", axes=dict, overrides=dict, expect=list)
        axes = block.get("axes", {})
        for key, values in axes.items():
            if not isinstance(values, list) or not values:
                raise InputError(f"axis {key} in block {number} of {where} must list its values")
        shared = suite.get("overrides", {}) | block.get("overrides", {})
        expect = block.get("expect", []) + suite.get("expect", [])
        for values in product(*axes.values()):
            entries.append(Entry(shared | dict(zip(axes, values, strict=True)), expect))
    if not entries:
        raise InputError(f"{where} has no blocks")
    return entries


def suite_cells(*files: Path) -> dict[str, Entry]:
    """Every cell of these suites, by name."""
    cells: dict[str, Entry] = {}
    for path in sorted(files):
        try:
            entries = expand_suite(yaml.safe_load(path.read_text(encoding="utf-8")) or {})
        except yaml.YAMLError as error:
            raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from None
        for entry in entries:
            cells.setdefault(cell_name(entry.settings), entry)
    return cells


def cell_name(settings: Settings) -> str:
    """Such as `mace/compile/train/water/system.atoms=192`. asv's history hangs on these names."""
    details = sorted(key for key in settings if key not in GROUPS and key not in BOOKKEEPING)
    return "/".join(
        [settings[group] for group in GROUPS if group in settings]
        + [f"{key}={spelled(settings[key])}" for key in details]
    )


def spelled(value: object) -> str:
    """A value as it is typed on the command line."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _check_shape(mapping: object, where: str, **kinds: type) -> None:
    if not isinstance(mapping, dict):
        raise InputError(f"{where} must be a mapping of {', '.join(kinds)}")
    for key, value in mapping.items():
        if key not in kinds:
            raise InputError(f"unknown key {key!r} in {where}; choose from {', '.join(kinds)}")
        if not isinstance(value, kinds[key]):
            raise InputError(f"{key} in {where} must be a {kinds[key].__name__}")
