"""The config groups, as Hydra composes them."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from copy import deepcopy
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf

from forcebench.errors import InputError
from forcebench.runner.suites import GROUPS

CONFIGS = "forcebench.configs"
USER_CONFIGS = "FORCEBENCH_CONFIGS"


def unknown(kind: str, given: object, choices: Iterable[object]) -> InputError:
    names = [str(choice) for choice in choices]
    close = get_close_matches(str(given), names, n=1, cutoff=0.7)
    hint = f" (did you mean {close[0]}?)" if close else ""
    return InputError(f"unknown {kind} {given!r}{hint}; choose from {', '.join(names)}")


def named_folders() -> list[str]:
    return list(dict.fromkeys(filter(None, os.environ.get(USER_CONFIGS, "").split(os.pathsep))))


def add_folders(folders: Iterable[str]) -> None:
    """In a variable, which launched jobs inherit."""
    os.environ[USER_CONFIGS] = os.pathsep.join([*folders, *named_folders()])


def user_folders() -> tuple[Path, ...]:
    """Folders of the user's own groups and suites. A worker can import the modules in them."""
    return tuple(dict.fromkeys(Path(name).expanduser().resolve() for name in named_folders()))


def make_user_modules_importable() -> None:
    sys.path += [str(folder) for folder in user_folders() if str(folder) not in sys.path]


def options(group: str) -> list[str]:
    return _options(group, user_folders())


@cache
def _options(group: str, folders: tuple[Path, ...]) -> list[str]:
    names = [file.name for file in files(CONFIGS).joinpath(group).iterdir()]
    for folder in folders:
        if not any((folder / one).is_dir() for one in (*GROUPS, "suite")):
            raise InputError(
                f"{folder} is no folder of configs: it needs one of {'/, '.join(GROUPS)}/ or suite/"
            )
        for path in (folder / group).glob("*.y*ml"):
            if path.suffix != ".yaml" or path.name in names:
                raise InputError(f"{path} needs a name that is not taken, and that ends in .yaml")
            names.append(path.name)
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def load_option(group: str, name: object) -> dict[str, Any]:
    make_user_modules_importable()
    if name not in options(group):
        raise unknown(group, name, options(group))
    option = _composed(f"{group}/{name}", user_folders()).get(group) or {}
    if option.get("name") != name:
        raise InputError(f"{group}/{name}.yaml must hold the line `name: {name}`")
    if group not in ("strategy", "suite") and not isinstance(option.get("_target_"), str):
        raise InputError(f"{group}/{name}.yaml needs a `_target_`, or `defaults` that give it one")
    return deepcopy(option)


def parent_of(group: str, name: str) -> str | None:
    """The value that a user's own preset builds on."""
    for path in filter(Path.exists, (one / group / f"{name}.yaml" for one in user_folders())):
        listed = yaml.safe_load(path.read_text(encoding="utf-8")).get("defaults") or []
        return next((one for one in listed if one in options(group)), None)
    return None


def load_defaults() -> dict[str, Any]:
    return deepcopy(_composed("config", ()))


# A composition takes tens of milliseconds, so each file is composed once, not once per cell.
@cache
def _composed(name: str, folders: tuple[Path, ...]) -> dict[str, Any]:
    in_launched_job = GlobalHydra.instance().is_initialized()
    places = ",".join(json.dumps(f"file://{folder}", ensure_ascii=False) for folder in folders)
    try:
        with (
            nullcontext()
            if in_launched_job
            else initialize_config_module(CONFIGS, version_base="1.3")
        ):
            if folders:  # Hydra takes no primary config from a folder that it was told of later
                choice = name.replace("/", "=", 1)
                composed = compose(None, [f"hydra.searchpath=[{places}]", f"+{choice}"])
            else:
                composed = compose(name)
            return cast(dict[str, Any], OmegaConf.to_container(composed))
    except (HydraException, yaml.YAMLError, ValueError) as error:
        raise InputError(f"cannot read {name}.yaml: {' '.join(str(error).split())}") from error
