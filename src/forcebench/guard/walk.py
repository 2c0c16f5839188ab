"""All that a model's `forward` can read, found from the names in its code."""

import os
import sys
import sysconfig
import types
import weakref
from array import array
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial, partialmethod
from importlib.util import resolve_name
from logging import Logger
from operator import attrgetter, getitem, methodcaller
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forcebench._torch.modules import FX_LINE_NUMBERS, GLOBAL_HOOKS, TABLES, scripted_attributes
from forcebench.guard.bytecode import mentions

_ENTRIES = {"forward", "training", "__wrapped__"}
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
# Every other special method can run without being named, as `__mul__` and `__bool__` do. These
# print, copy or set up an object, often by all its attributes, and count only if they are named.
_HOUSEKEEPING = {
    f"__{name}__"
    for name in ("repr", "str", "dir", "del", "copy", "deepcopy", "getstate", "setstate", "reduce")
} | {"__reduce_ex__", "__init_subclass__", "__setattr__", "__delattr__", "__prepare_scriptable__"}
_FRAMEWORKS = {"forcebench", "torch", "numpy"}
PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, torch.dtype, torch.device)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# Where a callable keeps what it calls.
_PARTS = {
    types.MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
    property: ("fget",),
    cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Walk:
    """`values` has them by path, and `places` the holder and key of each.

    An item may also be added to something `sized`, move in something `ordered` or change in
    something `mutable`, and one of the `objects` may get another class.
    """

    def __init__(self, model: nn.Module, ignored: Collection[str]) -> None:
        self._model, self._ignored = model, ignored
        self.names, self._computes_names, known = set(_ENTRIES), False, None
        self._packages = {_package(kind) for x in model.modules() for kind in type(x).__mro__}
        # A name may lead to code with further names.
        while known != (known := (len(self.names), self._computes_names)):
            self._walk()

    def _walk(self) -> None:
        self.values: dict[str, Any] = {}
        self.places: dict[str, tuple[Any, Any]] = {}
        self.sized: list[Any] = []
        self.ordered: list[Any] = []
        self.objects: list[Any] = []
        self.mutable: dict[str, tuple[Any, Any]] = {}
        seen: dict[int, Any] = {}
        # Registered modules first, so that their tensors get the paths that `state_dict` has.
        queue = deque([*self._model.named_modules(), *(("global hooks", x) for x in GLOBAL_HOOKS)])
        while queue:
            path, thing = queue.popleft()
            if not isinstance(thing, (*PLAIN, Tensor)) and id(thing) not in seen:
                seen[id(thing)] = thing
                queue.extend(self._within(path, thing))
        if not self.names.isdisjoint(("environ", "getenv")):
            self.mutable["os.environ"] = os.environ, contents(os.environ)

    def _watched(self, path: str, holder: Any, keys: Any) -> Iterator[tuple[str, Any]]:
        for key in keys:
            inner = f"{path}.{key}".lstrip(".")
            if inner in self._ignored:
                continue
            while inner in self.values:  # as a class and its base have
                inner += "'"
            self.values[inner], self.places[inner] = holder[key], (holder, key)
            yield inner, (value := self.values[inner])
            if isinstance(value, type) and not issubclass(value, nn.Module):  # may be built there
                yield from ((inner, getattr(value, name, None)) for name in sorted(_CONSTRUCTORS))

    def _is_named(self, name: str) -> bool:
        return name in self.names or (self._computes_names and not name.startswith("__"))

    def _named(self, path: str, namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        return self._watched(path, namespace, list(filter(self._is_named, list(namespace))))

    def _items(self, path: str, table: Any) -> Iterator[tuple[str, Any]]:
        self.sized.append(table)
        if len(keys := list(table.keys())) > 1 and isinstance(table, Mapping):
            self.ordered.append(table)
        return self._watched(path, table, keys)

    def _within(self, path: str, thing: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(thing, types.FunctionType):
            yield from self._within_function(thing)
        elif type(thing) in _PARTS:
            yield from ((f"{path}.{part}", getattr(thing, part)) for part in _PARTS[type(thing)])
        elif isinstance(thing, types.BuiltinMethodType | types.MethodWrapperType):
            yield from self._watched(path, _Attributes(thing), ["__self__"])
        elif isinstance(thing, attrgetter | methodcaller):
            self._computes_names = True
        elif isinstance(thing, weakref.ref | ContextVar):
            yield from self._watched(path, _Reference(thing), ["value"])
        elif isinstance(thing, types.ModuleType):
            if self._is_the_models(getattr(thing, "__file__", None), thing.__name__):
                yield from self._named(thing.__name__, vars(thing))
        elif isinstance(thing, type):
            yield from self._within_class(thing)
        elif isinstance(thing, nn.Module) or _package(type(thing)) != "forcebench":
            yield from self._within_container(path, thing)
            if _package(type(thing)) != "builtins" and not isinstance(thing, Logger):
                yield from self._within_object(path, thing)

    def _within_container(self, path: str, thing: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(thing, tuple):  # e3nn's irreps have a length and items of their own kind
            items = tuple(tuple.__iter__(thing))
            yield from self._watched(path, items, range(len(items)))
        elif isinstance(thing, dict | types.MappingProxyType):
            yield from self._items(path, thing)
        elif isinstance(thing, list | deque):
            self.sized.append(thing)
            yield from self._watched(path, thing, range(len(thing)))
        elif isinstance(thing, set | np.ndarray | array | bytearray | memoryview):
            self.mutable[path] = thing, contents(thing)
        elif isinstance(thing, Collection) and hasattr(thing, "__dict__"):
            # The standard library's code is not followed: UserDict and ChainMap keep items here.
            yield from self._watched(path, vars(thing), sorted({"data", "maps"} & {*vars(thing)}))

    def _within_object(self, path: str, thing: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(thing, torch.jit.ScriptModule):
            hasattr(thing, "forward")  # its first use stores it, which is no change
        if isinstance(attributes := getattr(thing, "__dict__", None), dict):
            self.sized.append(attributes)
            torch_s_own = (*TABLES, FX_LINE_NUMBERS)
            names = [x for x in list(attributes) if self._is_named(x) and x not in torch_s_own]
            yield from self._watched(path, attributes, names)
        self.objects.append(thing)
        hidden = [
            name
            for kind in type(thing).__mro__
            if "__slots__" in vars(kind)
            for name, member in vars(kind).items()
            if isinstance(member, types.MemberDescriptorType) and self._is_named(name)
        ]
        if isinstance(thing, nn.Module):
            for name in TABLES:
                table = getattr(thing, name)
                yield from self._items(f"{path}.{name}" if name.endswith("hooks") else path, table)
                self.values[f"{path}/{name}"] = table
                self.places[f"{path}/{name}"] = vars(thing), name
            if isinstance(thing, torch.jit.ScriptModule):
                hidden = [
                    x for x in scripted_attributes(thing) if isinstance(getattr(thing, x), PLAIN)
                ]
        yield from self._watched(path, _Attributes(thing), [x for x in hidden if hasattr(thing, x)])
        yield "", type(thing)

    def _within_class(self, kind: type) -> Iterator[tuple[str, Any]]:
        yield from (("", base) for base in kind.__bases__)
        if kind is nn.Module or _package(kind) in (*sys.stdlib_module_names, "numpy"):
            return
        members, ours = vars(kind), _package(kind) in _FRAMEWORKS
        wanted = self.names.__contains__ if ours else self._is_named
        names = [
            name
            for name, member in members.items()
            if name not in _CONSTRUCTORS and (wanted(name) or _runs_unnamed(name, member))
        ]
        if issubclass(kind, torch.autograd.Function):
            names += [name for name in ("setup_context", "backward") if name in members]
        if ours:
            yield from ((kind.__name__, members[name]) for name in names)
        else:
            self.sized.append(members)
            yield from self._watched(kind.__name__, members, names)

    def _within_function(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        code, path = mentions(function.__code__), function.__name__
        self.names |= code.names
        if not self._is_the_models(function.__code__.co_filename, function.__module__ or ""):
            # A library's own variables are caches and counters. Its decorators hide further code.
            yield path, getattr(function, "__wrapped__", None)
            return
        self._computes_names |= code.computes_names
        scope = function.__globals__
        yield from self._watched("", scope, sorted(code.names & scope.keys()))
        for name in code.imports:
            with suppress(ImportError):  # the function will say so, if it gets there
                yield "", sys.modules.get(resolve_name(name, scope.get("__package__")))
                yield "", sys.modules.get(name.partition(".")[0])
        self.sized.append(vars(function))
        yield from self._named(path, vars(function))
        parts = ("__code__", "__defaults__", "__kwdefaults__")
        yield from self._watched(path, _Attributes(function), parts)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            with suppress(ValueError):  # a variable that has no value yet
                yield from self._watched(f"{path}.{name}", _Attributes(cell), ["cell_contents"])

    def _is_the_models(self, file: str | None, module: str) -> bool:
        """The user's own code, and the installed packages that the model's modules come from."""
        package = module.partition(".")[0]
        if file is None or file.startswith((*_INSTALLED, "<frozen")):
            return package in self._packages - _FRAMEWORKS - sys.stdlib_module_names
        return package not in _FRAMEWORKS


class _Attributes:
    def __init__(self, owner: object) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Any:
        return getattr(self.owner, name)


def readers(places: list[tuple[Any, Any]]) -> list[list[Any]]:
    """Columns of functions and their two arguments, which read a large package without Python."""
    rows = [
        (getattr, holder.owner, key) if type(holder) is _Attributes else (getitem, holder, key)
        for holder, key in places
    ]
    return [[row[column] for row in rows] for column in range(3)]


class _Reference:
    def __init__(self, reference: weakref.ref[Any] | ContextVar[Any]) -> None:
        self._get = reference.get if isinstance(reference, ContextVar) else reference

    def __getitem__(self, _: str) -> Any:
        with suppress(LookupError):  # not set
            return self._get()
        return ...


def _runs_unnamed(name: str, member: Any) -> bool:
    is_special = name.startswith("__") and isinstance(member, types.FunctionType)
    return is_special and name not in _HOUSEKEEPING


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def contents(value: Any) -> object:
    if isinstance(value, set | type(os.environ)):
        return value.copy()
    return np.shape(value), np.asarray(value).tobytes()
