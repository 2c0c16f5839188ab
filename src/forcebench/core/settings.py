"""Settings as objects, by Hydra's `_target_` convention but without Hydra, and their ranges."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from forcebench.errors import InputError

_RESERVED_KEYS = {"name", "_target_", "family", "peer", "checkpoint", "trust_checkpoint", "expect"}


def instantiate(config: Mapping[str, Any], **extra: Any) -> Any:
    """Call the function or class that `_target_` names, with the other keys as its arguments."""
    target = config["_target_"]
    module, _, name = target.rpartition(".")
    try:
        factory = getattr(import_module(module), name, None) if module else None
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module exists, and something that it imports does not
        factory = None
    if not callable(factory):
        raise InputError(f"_target_ {target!r} names no function or class")
    arguments = arguments_in(config) | extra
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise InputError(f"{target}: {error}") from None
    return factory(**arguments)


def arguments_in(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _RESERVED_KEYS}


def require_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")


def require_positive(name: str, value: object, or_zero: bool = False) -> None:
    number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (number and (0 < value < float("inf") or (or_zero and value == 0))):  # type: ignore[operator]
        wanted = "zero or a positive number" if or_zero else "a positive number"
        raise InputError(f"{name} must be {wanted}, not {value!r}")
