"""The config groups, as Hydra composes them."""

from collections.abc import Iterable
from contextlib import nullcontext
from copy import deepcopy
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf

from forcebench.errors import InputError

CONFIGS = "forcebench.configs"


def unknown(kind: str, given: object, choices: Iterable[object]) -> InputError:
    names = [str(choice) for choice in choices]
    close = get_close_matches(str(given), names, n=1, cutoff=0.7)
    hint = f" (did you mean {close[0]}?)" if close else ""
    return InputError(f"unknown {kind} {given!r}{hint}; choose from {', '.join(names)}")


@cache
def options(group: str) -> list[str]:
    names = (file.name for file in files(CONFIGS).joinpath(group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def load_option(group: str, name: object) -> dict[str, Any]:
    if name not in options(group):
        raise unknown(group, name, options(group))
    option = _composed(f"{group}/{name}").get(group) or {}
    if option.get("name") != name:
        raise InputError(f"{group}/{name}.yaml must hold the line `name: {name}`")
    return deepcopy(option)


def load_defaults() -> dict[str, Any]:
    return deepcopy(_composed("config"))


# A composition takes tens of milliseconds, so each file is composed once, not once per cell.
@cache
def _composed(name: str) -> dict[str, Any]:
    in_launched_job = GlobalHydra.instance().is_initialized()
    try:
        with (
            nullcontext()
            if in_launched_job
            else initialize_config_module(CONFIGS, version_base="1.3")
        ):
            return cast(dict[str, Any], OmegaConf.to_container(compose(name)))
    except (HydraException, yaml.YAMLError, ValueError) as error:
        raise InputError(f"cannot read {name}.yaml: {' '.join(str(error).split())}") from error
