"""A user's model, named as FILE.py:FACTORY or MODULE:FACTORY."""

import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from forcebench.errors import InputError

if TYPE_CHECKING:
    from torch import nn

FILE_MODULE = "forcebench_user_model"
# Where a relative file and a module that is not installed are found, if not in the current folder.
PROJECT = "FORCEBENCH_PROJECT"
IMPORT_ROOTS = ("src", ".")


def locate(factory: str) -> tuple[Path | str, str]:
    """Its file or the name of its module, and its own name."""
    source, _, name = factory.rpartition(":")
    if not (source and name.isidentifier()):
        raise InputError(
            "name the model as FILE.py:FACTORY or MODULE:FACTORY, such as mine.py:build or "
            f"mypot.model:build, not {factory!r}"
        )
    if not source.endswith(".py") and all(map(str.isidentifier, source.split("."))):
        return source, name
    path = _project() / Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file {source}")
    return path.resolve(), name


def own_module(option: Mapping[str, Any]) -> str | None:
    """The top-level module of a model's or another group's code, unless that is forcebench."""
    if "factory" in option:
        source = option["factory"].rpartition(":")[0]
        return FILE_MODULE if source.endswith(".py") else source.partition(".")[0]
    module = option.get("_target_", "forcebench").partition(".")[0]
    return None if module == "forcebench" else module


def places(factory: str | None, modules: Iterable[str]) -> dict[str, list[str]]:
    """The file or folders that each top-level module would come from. Nothing is imported."""
    found = {}
    if factory:
        _extend_path(source := locate(factory)[0])
        found = {FILE_MODULE: [str(source)]} if isinstance(source, Path) else {}
    for spec in filter(None, map(importlib.util.find_spec, modules)):
        found[spec.name] = list(spec.submodule_search_locations or [str(spec.origin)])
    return found


def made_by(factory: str, elements: Sequence[int], /, **arguments: Any) -> Any:
    """Calls the factory, with `elements` too if it has an argument of that name."""
    from torch import nn

    source, name = locate(factory)
    module = _imported(source)
    where = source.name if isinstance(source, Path) else source
    if not hasattr(module, name):
        members = vars(module).items()
        own = [k for k, v in members if getattr(v, "__module__", None) == module.__name__]
        raise InputError(f"{where} has no {name}; it defines {', '.join(own) or 'nothing'}")
    if isinstance(make := getattr(module, name), nn.Module) or not callable(make):
        raise InputError(f"{name} in {where} must be a function or class that makes the model")
    signature = inspect.signature(make)
    arguments |= {"elements": list(elements)} if "elements" in signature.parameters else {}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "no argument"
        raise InputError(f"{name} takes {takes}, but: {error}") from None
    try:
        return make(**arguments)
    except Exception as error:
        raise _failure(f"{name}() fails", source, error) from error


def in_default_dtype(factory: str, elements: Sequence[int], **arguments: Any) -> "nn.Module":
    """For `model=custom`, where the cell and not the factory decides the dtype."""
    import torch

    if not isinstance(model := made_by(factory, elements, **arguments), torch.nn.Module):
        name = locate(factory)[1]
        raise InputError(f"{name}() must return a torch.nn.Module, not {type(model).__name__}")
    return model.to(torch.get_default_dtype())


def _project() -> Path:
    return Path(os.environ.get(PROJECT, ".")).absolute()


def _extend_path(source: Path | str) -> None:
    if isinstance(source, Path):
        sys.path.insert(0, str(source.parent))  # as `python FILE.py` does, for its neighbours
    roots = [str(_project() / root) for root in IMPORT_ROOTS]
    sys.path += [root for root in roots if root not in sys.path]


def _imported(source: Path | str) -> ModuleType:
    if isinstance(source, Path):
        return _imported_file(source)
    _extend_path(source)
    try:
        return importlib.import_module(source)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            cure = "" if "." in str(error.name) else ": install it, or run this in its project"
            raise InputError(f"there is no module {error.name}{cure}") from None
        raise _failure("the module cannot be imported", source, error) from error


def _imported_file(path: Path) -> ModuleType:
    module = sys.modules.get(FILE_MODULE)
    # Once only, since a file may register ops.
    if module is None or module.__file__ != str(path):
        spec = importlib.util.spec_from_file_location(FILE_MODULE, path)
        if spec is None or spec.loader is None:
            raise InputError(f"{path.name} is no Python file")
        module = sys.modules[FILE_MODULE] = importlib.util.module_from_spec(spec)
        _extend_path(path)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[FILE_MODULE]
            raise _failure("the file cannot be imported", path, error) from error
    return module


def _failure(what: str, source: Path | str, error: Exception) -> InputError:
    """It names the last line of the factory's own module that the error passed."""
    where, module = (source.name, FILE_MODULE) if isinstance(source, Path) else (source, source)
    frames = traceback.walk_tb(error.__traceback__)
    lines = [f":{line}" for frame, line in frames if frame.f_globals.get("__name__") == module]
    return InputError(f"{where}{''.join(lines[-1:])}: {what}: {type(error).__name__}: {error}")
