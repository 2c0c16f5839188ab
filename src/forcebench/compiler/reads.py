"""All that a model's `forward` can read, found from the names in its code.

A trace freezes the Python values among these, so its graph holds only while they do. The tensors
become the graph's inputs.
"""

import sys
import sysconfig
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from operator import getitem, is_
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forcebench._torch.modules import GLOBAL_HOOKS, TABLES, scripted_attributes

_ENTRIES = {"forward", "training", "__call__", "__getattr__", "__getitem__", "__iter__", "__len__"}
# Their results reach a trace as inputs, or as a kernel's key.
_OUTSIDE_THE_TRACE = {"topology", "describe", "_program"}
_BY_COMPUTED_NAME = {"getattr", "hasattr", "vars", "__dict__"}
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, torch.dtype, torch.device)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# Where a callable keeps what it calls.
_PARTS = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Reads:
    """`values` has them by path. Those in `ignored` are set by each call before it reads them."""

    def __init__(self, model: nn.Module, ignored: Collection[str] = ()) -> None:
        self.model, self.ignored = model, ignored
        self.names, known = set(_ENTRIES), 0
        while len(self.names) > known:  # a name may lead to code with further names
            known = len(self.names)
            self._walk()
        tensors = {path: isinstance(value, Tensor) for path, value in self.values.items()}
        self.tensor_paths = [path for path, is_tensor in tensors.items() if is_tensor]
        self._tensors = _columns([self._places[path] for path in self.tensor_paths])
        self._others = _columns([self._places[path] for path in tensors if not tensors[path]])
        self._then = [self.values[path] for path in tensors if not tensors[path]]
        self._lengths = list(map(len, self._sized))
        self._types = list(map(type, self._modules))

    def tensors(self) -> list[Tensor] | None:
        """Today's tensor at each of `tensor_paths`, or None if anything else has changed."""
        tensors: list[Any]
        try:
            now, tensors = list(map(getitem, *self._others)), list(map(getitem, *self._tensors))
        except (LookupError, AttributeError, ValueError):
            return None
        holds = (
            (all(map(is_, now, self._then)) or all(map(_same, now, self._then)))
            and list(map(len, self._sized)) == self._lengths
            and list(map(type, self._modules)) == self._types
            and all(_contents(value) == then for value, then in self._mutable.values())
            and all(issubclass(kind, Tensor) for kind in set(map(type, tensors)))
        )
        return tensors if holds else None

    def changes(self, later: "Reads") -> list[str]:
        """The paths at which the two differ."""

        def differs(old: object, new: object) -> bool:
            # What a container holds has paths of its own.
            rebuilt = type(old) is type(new) and isinstance(old, dict | list | tuple)
            return not (rebuilt or _same(old, new))

        paths = self.values | later.values
        changed = [p for p in paths if differs(self.values.get(p, ...), later.values.get(p, ...))]
        shared = [path for path in self._mutable if path in later._mutable]
        return changed + [p for p in shared if self._mutable[p][1] != later._mutable[p][1]]

    def _walk(self) -> None:
        self.values: dict[str, Any] = {}
        self._places: dict[str, tuple[Any, Any]] = {}
        self._sized: list[Any] = []
        self._modules: list[nn.Module] = []
        self._mutable: dict[str, tuple[Any, Any]] = {}
        seen: dict[int, Any] = {}
        # Registered modules first, so that their tensors get the paths that `state_dict` has.
        queue = deque([*self.model.named_modules(), *(("global hooks", x) for x in GLOBAL_HOOKS)])
        while queue:
            path, thing = queue.popleft()
            if not isinstance(thing, (*_PLAIN, Tensor)) and id(thing) not in seen:
                seen[id(thing)] = thing
                queue.extend(self._within(path, thing))

    def _watched(self, path: str, holder: Any, keys: Any) -> Iterator[tuple[str, Any]]:
        for key in keys:
            inner = f"{path}.{key}".lstrip(".")
            if inner in self.ignored:
                continue
            while inner in self.values:  # as a class and its base have
                inner += "'"
            self.values[inner], self._places[inner] = holder[key], (holder, key)
            yield inner, self.values[inner]

    def _named(self, path: str, namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        computed = self.names & _BY_COMPUTED_NAME
        keys = [
            key
            for key, value in list(namespace.items())
            if key in self.names
            or (computed and isinstance(value, (*_PLAIN, Tensor)) and not key.startswith("__"))
        ]
        return self._watched(path, namespace, keys)

    def _within(self, path: str, thing: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(thing, tuple):  # e3nn's irreps have a length and items of their own kind
            items = tuple(tuple.__iter__(thing))
            yield from self._watched(path, items, range(len(items)))
        elif isinstance(thing, dict | list | deque):
            keys = list(thing) if isinstance(thing, dict) else range(len(thing))
            self._sized.append(thing)
            yield from self._watched(path, thing, keys)
        elif isinstance(thing, set | np.ndarray):
            self._mutable[path] = thing, _contents(thing)
        elif isinstance(thing, FunctionType):
            yield from self._within_function(thing)
        elif type(thing) in _PARTS:
            yield from ((f"{path}.{part}", getattr(thing, part)) for part in _PARTS[type(thing)])
        elif isinstance(thing, ModuleType):
            if _is_users(getattr(thing, "__file__", None), thing.__name__):
                yield from self._named(thing.__name__, vars(thing))
        elif isinstance(thing, type):
            yield from self._within_class(thing)
        elif isinstance(thing, nn.Module) or _package(type(thing)) != "forcebench":
            yield from self._within_object(path, thing)

    def _within_object(self, path: str, thing: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(attributes := getattr(thing, "__dict__", None), dict):
            self._sized.append(attributes)
            yield from self._named(path, attributes)
        hidden = [name for name in getattr(type(thing), "__slots__", ()) if name in self.names]
        if isinstance(thing, nn.Module):
            self._modules.append(thing)
            for name in TABLES:
                self._sized.append(table := getattr(thing, name))
                own = f"{path}.{name}" if name.endswith("hooks") else path
                yield from self._watched(own, table, list(table.keys()))
                self.values[f"{path}/{name}"] = table
                self._places[f"{path}/{name}"] = vars(thing), name
            if isinstance(thing, torch.jit.ScriptModule):
                hidden = [
                    x for x in scripted_attributes(thing) if isinstance(getattr(thing, x), _PLAIN)
                ]
        yield from self._watched(path, _Attributes(thing), [x for x in hidden if hasattr(thing, x)])
        yield "", type(thing)

    def _within_class(self, kind: type) -> Iterator[tuple[str, Any]]:
        yield from (("", base) for base in kind.__bases__)
        if kind is nn.Module or _package(kind) in (*sys.stdlib_module_names, "numpy"):
            return
        members = vars(kind)
        names = [name for name in members if name in self.names - _OUTSIDE_THE_TRACE]
        if issubclass(kind, torch.autograd.Function):
            names += [name for name in ("setup_context", "backward") if name in members]
        if _package(kind) in ("torch", "forcebench"):
            yield from ((kind.__name__, members[name]) for name in names)
        else:
            self._sized.append(members)
            yield from self._watched(kind.__name__, members, names)

    def _within_function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        names, path = set(_names_in(function.__code__)), function.__name__
        if not _is_users(function.__code__.co_filename, function.__module__ or ""):
            # A library's own variables are caches and counters. Its decorators hide further code.
            self.names |= names - _BY_COMPUTED_NAME
            yield path, getattr(function, "__wrapped__", None)
            return
        self.names |= names
        yield from self._watched(
            "", function.__globals__, sorted(names & function.__globals__.keys())
        )
        yield from ((path, x) for x in (function.__defaults__, function.__kwdefaults__))
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # a variable that has no value yet
                yield from self._watched(f"{path}.{name}", _Attributes(cell), ["cell_contents"])


class _Attributes:
    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # for getattr
            yield constant


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_users(file: str | None, module: str) -> bool:
    installed = file is None or file.startswith((*_INSTALLED, "<frozen"))
    return not installed and module.partition(".")[0] not in ("forcebench", "torch")


def _same(first: object, second: object) -> bool:
    plain = type(first) is type(second) and isinstance(first, _PLAIN)
    return first is second or (plain and bool(first == second))


def _contents(value: Any) -> object:
    return frozenset(value) if isinstance(value, set) else (value.shape, value.tobytes())


def _columns(places: list[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    return [holder for holder, _ in places], [key for _, key in places]
