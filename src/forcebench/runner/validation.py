"""Refuses a bad key, value or combination before any cell starts."""

import math
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from forcebench.errors import InputError
from forcebench.factories import locate
from forcebench.runner import instruction_sets
from forcebench.runner.catalog import load_option, parent_of, unknown
from forcebench.runner.overrides import PATH_KEYS
from forcebench.runner.suites import GROUPS, Settings, spelled
from forcebench.strategies import require_strategy

_FIXED = ("name", "_target_", "family", "peer", "expect", "module")
_NO_ARGUMENTS = (*_FIXED, "elements", "checkpoint", "trust_checkpoint")
_CHOICES = {
    "dtype": ("float32", "float64"),
    "allocator": ("warm", "stock"),
    "target.instruction_set": instruction_sets.NAMES,
    "strategy.mode": ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"),
    "strategy.sums": ("index_add", "index_put", "scatter_add"),
    "model.trap": (
        "once_differentiable",
        "once_differentiable_last",
        "backward_only_op",
        "fixed_point",
    ),
}
# Every other number is a size, and must be above zero.
_MAY_BE_ZERO = (
    "seed",
    "min_seconds",
    "model.hidden_l",
    "model.layers",
    "model.max_l",
    "model.smooth_from",
    "task.skin",
    "task.temperature",
)
# Newer than the first records. Left out while null, so that a cell stays the cell that it was.
_ONLY_IF_SET = ("system.energy_key", "system.forces_key", "system.stress_key")
# A value has the type of its default. These stand in for the defaults that are null.
_LIKE_NULL = {
    "memory_limit": 1.0,
    "machine": "",
    "target.instruction_set": "",
    "target.neighbours": 1,
    "system.structures": 1,
    "system.format": "",
    **dict.fromkeys(_ONLY_IF_SET, ""),
    **dict.fromkeys(["strategy.mode", "strategy.backend"], ""),
    **dict.fromkeys(["strategy.dynamic", "strategy.fullgraph", "strategy.repaired"], False),
    **dict.fromkeys(PATH_KEYS, ""),
}


def settable_keys(option: Mapping[str, Any]) -> list[str]:
    return [key for key in option if key not in _FIXED]


def architecture_keys(model: Mapping[str, Any]) -> list[str]:
    return [key for key in settable_keys(model) if key not in ("checkpoint", "trust_checkpoint")]


def set_value(config: dict[str, Any], key: str, value: object) -> None:
    """Set a key that the YAML files define, to a value of the kind that they give it."""
    group, dot, field = key.partition(".")
    if not dot:
        holder, field = config, key
        if key not in config:
            raise unknown("key", key, [*config, "suite"])
    elif group not in GROUPS:
        raise unknown("group", group, GROUPS)
    else:
        holder = config[group]
        settable = settable_keys(holder)
        if not settable:
            raise InputError(f"unknown key {key!r}: {group}={holder['name']} has no keys")
        if "factory" in holder and field not in settable:
            if not field.isidentifier() or field in _NO_ARGUMENTS:
                raise InputError(f"{key} cannot go to a factory: give its argument another name")
            holder[field] = None  # the worker holds it to the factory's signature
        elif field not in settable:
            raise unknown(f"key of {group}={holder['name']}:", field, settable)
    default = holder[field]
    if default is None and (value is None or key not in _LIKE_NULL):
        holder[field] = value
    else:
        holder[field] = _checked(key, value, _LIKE_NULL.get(key, default))


def drop_unset_keys(config: dict[str, Any]) -> None:
    for group, _, field in (key.partition(".") for key in _ONLY_IF_SET):
        if config[group].get(field) is None:
            config[group].pop(field, None)


def checked_option(group: str, name: Any) -> dict[str, Any]:
    """A group's value. A user's preset is held to the keys of the value that it builds on."""
    option = load_option(group, name)
    if parent := parent_of(group, name):
        inherited = checked_option(group, parent)
        known = settable_keys(inherited)
        if group == "strategy":
            option.setdefault("module", inherited.get("module", parent))
        is_same_class = option.get("_target_") == inherited.get("_target_")
        try:
            for key in settable_keys(option) if is_same_class else ():
                # A class may take arguments that its YAML leaves out, so only typos are refused.
                is_ours = key in known or get_close_matches(key, known, cutoff=0.85)
                if is_ours and option[key] != inherited.get(key):
                    set_value({group: inherited}, f"{group}.{key}", option[key])
        except InputError as error:
            raise InputError(f"{group}/{name}.yaml: {error}") from None
    return option


def _checked(key: str, value: Any, like: object) -> Any:
    if key in _CHOICES and value not in _CHOICES[key]:
        raise unknown(key, value, _CHOICES[key])
    if isinstance(like, bool):
        sound, wanted = isinstance(value, bool), "true or false"
    elif isinstance(like, int | float):
        whole, may_be_zero = isinstance(like, int), key in _MAY_BE_ZERO or like == 0
        sound = type(value) in ((int,) if whole else (int, float)) and value < math.inf
        sound = sound and (value > 0 or (value == 0 and may_be_zero) or like < 0)
        wanted = f"a {'whole ' * whole}number {'of 0 or more' if may_be_zero else 'above 0'}"
        value = type(like)(value) if sound else value
    elif isinstance(like, list):
        sound = isinstance(value, list) and bool(value or not like)
        wanted = f"a list such as {spelled(like)}"
        if sound and like:
            value = [_checked(f"each entry of {key}", entry, like[0]) for entry in value]
    elif isinstance(like, str):
        sound, wanted = type(value) in (str, int) and value != "", "a name or a path"
        value = str(value) if sound else value
        if sound and re.search("[\ud800-\udfff]", value):
            raise InputError(f"{key}={value!a} is not UTF-8, as records are: rename it")
    else:
        sound, wanted = isinstance(value, type(like)), f"like {spelled(like)}"
    if not sound:
        raise InputError(f"{key} must be {wanted}, not {spelled(value) or 'empty'}")
    return value


def check_combination(config: Mapping[str, Any], settings: Settings) -> None:
    for group in GROUPS:
        for field, value in config[group].items():
            if value == "???":
                raise InputError(f"{group}={config[group]['name']} needs {group}.{field}=...")
    if len(config["system"].get("repeat", [1, 1, 1])) != 3:
        raise InputError("system.repeat must list three counts, such as [2,2,1]")
    if config["seed"] >= 2**32:
        raise InputError(f"seed must be below 2**32, not {config['seed']}")
    strategy = config["strategy"]
    if "_target_" not in strategy:
        require_strategy(strategy.get("module", strategy["name"]))
    if config["target"].get("neighbours") and not config["target"].get("static", True):
        raise InputError("target.neighbours needs target.static=true")
    _check_model(config["model"], settings)


def _check_model(model: Mapping[str, Any], settings: Settings) -> None:
    if "factory" in model:
        locate(model["factory"])
        return  # its other keys mean what the factory takes them for
    if model.get("checkpoint"):
        for key in architecture_keys(model):
            if f"model.{key}" in settings:
                raise InputError(f"model.{key} cannot be set: a checkpoint fixes the architecture")
    if model.get("layers") == 0 and model.get("family") != "tensornet":
        raise InputError(f"model.layers must be at least 1 for {model['name']}")
    if "smooth_from" in model and model["smooth_from"] >= model.get("cutoff", math.inf):
        raise InputError(
            f"model.smooth_from ({model['smooth_from']}) must be below "
            f"model.cutoff ({model['cutoff']})"
        )
    if "embedding" in model and model.get("axis", 0) > model["embedding"][-1]:
        raise InputError(
            f"model.axis ({model['axis']}) cannot exceed the last width of "
            f"model.embedding ({model['embedding'][-1]})"
        )
    if "hidden_l" in model and model["hidden_l"] > model.get("max_l", math.inf):
        raise InputError(
            f"model.hidden_l ({model['hidden_l']}) cannot exceed model.max_l ({model['max_l']})"
        )
