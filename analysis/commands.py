"""The command that measures a record's cell again."""

import json
import re
import shlex
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any

import yaml

from forcebench.records import Record
from forcebench.runner.suites import GROUPS

_KEYS = (
    *("dtype", "seed", "threads", "allocator", "python", "repeats", "yardstick"),
    *("min_samples", "min_seconds", "budget_seconds", "time_limit", "memory_limit"),
)
_FIXED = ("name", "_target_", "family", "peer", "module")
# Text that Hydra reads as text without quotes.
_PLAIN = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z_][\w./:-]*", re.IGNORECASE | re.ASCII)


def command(record: Record) -> str:
    """It names every group, and each key that is not at its default."""
    if make_target := (record.get("environment") or {}).get("converted_from"):
        return make_target
    config, words = record.get("config") or {}, ["forcebench", "run"]
    for folder in (record.get("environment") or {}).get("config_dirs") or []:
        words += ["--config-dir", folder]
    for group in GROUPS:
        name = record["cell"][group]
        words += [
            f"{group}={name}",
            *_changed(config.get(group) or {}, shipped(group, name), f"{group}."),
        ]
    return shlex.join(
        words + _changed({k: config[k] for k in _KEYS if k in config}, shipped("", "config"))
    )


@cache
def shipped(group: str, name: str | None) -> dict[str, Any]:
    """A YAML file of the package, over those that it builds on; empty if there is none."""
    folder = resources.files("forcebench.configs").joinpath(group)
    for file in folder.iterdir():
        if file.name == f"{name}.yaml":
            config = yaml.safe_load(file.read_text(encoding="utf-8"))
            parents = [
                shipped(group, one) for one in config.get("defaults", []) if isinstance(one, str)
            ]
            return {key: value for one in [*parents, config] for key, value in one.items()}
    return {}


def _changed(values: Mapping[str, Any], defaults: Mapping[str, Any], prefix: str = "") -> list[str]:
    words = []
    for key, value in values.items():
        is_argument = "factory" in defaults and key not in defaults
        if key not in _FIXED and (is_argument or value != defaults.get(key)):
            words.append(f"{'+' * is_argument}{prefix}{key}={_spelled(value)}")
    return words


def _spelled(value: Any) -> str:
    if isinstance(value, dict):  # Hydra takes no quotes around a key
        return "{" + ",".join(f"{key}:{_spelled(one)}" for key, one in value.items()) + "}"
    is_plain = isinstance(value, str) and _PLAIN.fullmatch(value)
    return value if is_plain else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
