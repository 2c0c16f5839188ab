"""A user's model, named as FILE.py:FACTORY."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forcebench.errors import InputError

if TYPE_CHECKING:
    from torch import nn

_MODULE = "forcebench_user_model"


def locate(factory: str) -> tuple[Path, str]:
    file, colon, name = factory.rpartition(":")
    if not (colon and file and name.isidentifier()):
        raise InputError(
            f"name the model as FILE.py:FACTORY, such as mine.py:build, not {factory!r}"
        )
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file {file}")
    return path.resolve(), name


def build(factory: str, elements: Sequence[int]) -> "nn.Module":
    from torch import nn

    if not isinstance(model := made_by(factory, elements), nn.Module):
        name = locate(factory)[1]
        raise InputError(f"{name}() must return a torch.nn.Module, not {type(model).__name__}")
    return model


def made_by(factory: str, elements: Sequence[int]) -> Any:
    """Calls the factory, with `elements` if it has an argument of that name."""
    from torch import nn

    path, name = locate(factory)
    make = _attribute(path, name)
    if isinstance(make, nn.Module) or not callable(make):
        raise InputError(f"{name} in {path.name} must be a function or class that makes the model")
    signature = inspect.signature(make)
    arguments = {"elements": list(elements)} if "elements" in signature.parameters else {}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"{name} may need only the argument `elements`, but: {error}") from None
    try:
        return make(**arguments)
    except Exception as error:
        raise _failure(f"{name}() fails", path, error) from error


def in_default_dtype(factory: str, elements: Sequence[int]) -> "nn.Module":
    """For `model=custom`, where the cell and not the factory decides the dtype."""
    import torch

    return build(factory, elements).to(torch.get_default_dtype())


def _attribute(path: Path, name: str) -> Any:
    module = sys.modules.get(_MODULE)
    # Once only, since a file may register ops.
    if module is None or module.__file__ != str(path):
        spec = importlib.util.spec_from_file_location(_MODULE, path)
        if spec is None or spec.loader is None:
            raise InputError(f"{path.name} is no Python file")
        module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(path.parent))  # as `python FILE.py` does, for its neighbours
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[_MODULE]
            raise _failure("the file cannot be imported", path, error) from error
    if not hasattr(module, name):
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", None) == _MODULE]
        raise InputError(f"{path.name} has no {name}; it defines {', '.join(own) or 'nothing'}")
    return getattr(module, name)


def _failure(what: str, path: Path, error: Exception) -> InputError:
    frames = traceback.extract_tb(error.__traceback__)
    line = "".join([f":{frame.lineno}" for frame in frames if frame.filename == str(path)][-1:])
    return InputError(f"{path.name}{line}: {what}: {type(error).__name__}: {error}")
