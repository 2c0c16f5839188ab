"""Whether a module runs exactly the code that we tested. Nothing else is ever replaced.

A folder's `known_code.txt` lists classes, each with a digest of the source of its methods and of
the package's functions that those reach. The digest is taken from the objects in memory, so a
patch changes it as a new release does. `make known-code` writes the files.
"""

import inspect
import re
import sys
from collections.abc import Collection, Container, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from torch import nn

from forcebench._torch.calls import CALL_SLOT
from forcebench.core.cache import digest
from forcebench.errors import Unsupported

FILES = sorted(Path(__file__).parents[1].glob("*/known_code.txt"))
# Their code differs from release to release, and their meaning does not.
_FOUNDATIONS = {"torch", *sys.stdlib_module_names}


def require_known(module: object, unused: Collection[str] = ()) -> None:
    """The module's own class and methods, but for those `unused` by its forward.

    Its settings are for the caller to check.
    """
    _require_known_class(type(module))
    _require_no_override(module, unused)


def require_known_tree(
    model: nn.Module, generated: str | None = None, torch_layers: Container[type] | None = None
) -> None:
    """The model and every module in it, but for those whose path the pattern `generated` matches.

    Those are graphs that a known class builds from its settings, and have no source.
    Of torch's own layers any may occur, or only `torch_layers` if those are given.
    """
    named = model.named_modules()
    modules = [module for path, module in named if not (generated and re.search(generated, path))]
    for kind in dict.fromkeys(map(type, modules)):
        _require_known_class(kind)
        if torch_layers is not None and _is_torch_layer(kind) and kind not in torch_layers:
            raise Unsupported(f"it holds a {kind.__name__}, which its package does not build in")
    for module in modules:
        _require_no_override(module)


def code_digest(kind: type) -> str:
    parts, seen = list[str](), set[FunctionType]()
    for base in kind.__mro__:
        if (package := _package(base.__module__)) not in _FOUNDATIONS:
            parts.append(_name(base))
            for name, method in _methods(base):
                parts += [name, *_sources(method, package, seen)]
    return digest(parts)


def _require_known_class(kind: type) -> None:
    name = kind.__name__
    if _is_torch_layer(kind):
        methods = (getattr(kind, method) for method in ("forward", "__call__"))
        if not all(isinstance(x, FunctionType) and _home(x) == "torch" for x in methods):
            raise Unsupported(f"the code of torch's {name} has been replaced")
    elif not (tested := _tested().get(_name(kind))):
        raise Unsupported(f"{kind.__module__}.{name} is not a class that forcebench knows")
    elif code_digest(kind) not in tested:
        versions = " or ".join(sorted(set(tested.values())))
        raise Unsupported(f"the code of {name} differs from that of {versions}, which was tested")


def _is_torch_layer(kind: type) -> bool:
    return kind is getattr(nn, kind.__name__, None)


def _require_no_override(module: object, unused: Collection[str] = ()) -> None:
    for name in vars(module).keys() - {CALL_SLOT, *unused}:
        if inspect.isroutine(getattr(type(module), name, None)):
            raise Unsupported(f"the method {name} of a {type(module).__name__} has been replaced")


@cache
def _tested() -> dict[str, dict[str, str]]:
    """By class, each digest with the release that it came from."""
    tested: dict[str, dict[str, str]] = {}
    for path in FILES:
        for line in path.read_text(encoding="utf-8").splitlines():
            if len(words := line.split(maxsplit=2)) == 3:
                tested.setdefault(words[0], {})[words[1]] = words[2]
    return tested


def _methods(kind: type) -> Iterator[tuple[str, object]]:
    for name, value in sorted(vars(kind).items()):
        method = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
        if callable(method) and name not in (CALL_SLOT, "__annotate_func__"):
            yield name, method


def _sources(function: object, package: str, seen: set[FunctionType]) -> Iterator[str]:
    """Of this function and of all that it reaches, as far as they belong to the package."""
    home = _home(function) if isinstance(function, FunctionType) else type(function).__module__
    if _package(home) in _FOUNDATIONS and not isinstance(function, type):
        if callable(function) and (inner := getattr(function, "__wrapped__", None)):
            yield from (f"decorated {source}" for source in _sources(inner, package, seen))
    elif isinstance(function, FunctionType) and home == package and function not in seen:
        seen.add(function)
        yield _source(function.__code__, function.__code__.co_filename)
        for value in _reached(function, package):
            yield from _sources(value, package, seen)


def _reached(function: FunctionType, package: str) -> Iterator[object]:
    """What its closure holds, and what it names: as a global, or as `module.name`."""
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names, scopes = sorted(set(_names(function.__code__))), [function.__globals__]
    for scope in scopes:
        for value in (scope[name] for name in names if name in scope):
            if not isinstance(value, ModuleType):
                yield value
            elif _package(value.__name__) == package and all(vars(value) is not s for s in scopes):
                scopes.append(vars(value))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@cache
def _source(code: CodeType, file: str) -> str:
    """`file` is for the cache, to which code objects from different files can be equal.

    The text and not the bytecode, which each Python writes differently.
    """
    try:
        lines = inspect.getsourcelines(code)[0]
    except OSError:
        return "no source"
    return "".join(line for line in lines if line.strip() and not line.lstrip().startswith("#"))


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _home(function: FunctionType) -> str:
    """Not by `__module__`, which `functools.wraps` copies onto a patch."""
    return _package(function.__globals__.get("__name__", ""))


def _package(module: str) -> str:
    return module.partition(".")[0]
