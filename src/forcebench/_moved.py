"""Modules under the names that they were released with, for old programs and pickles."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED = {
    **{name: f"core.{name}" for name in ("batch", "derivatives", "frames", "neighbours", "pairs")},
    "arguments": "cli.arguments",
    "audit": "checking",
    "audit.report": "checking.report",
    "calculator": "preparing.calculator",
    "portable": "exporting",
    "portable.feed": "exporting.inputs",
    "prepared": "preparing",
    "tasks.probe": "gate.probe",
    "worker.instantiate": "core.settings",
}


class MovedModules:
    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        package, _dot, old = name.partition(".")
        return ModuleSpec(name, self) if package == __package__ and old in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """The default one, which is replaced at once."""

    def exec_module(self, module: ModuleType) -> None:
        new = _MOVED[module.__name__.partition(".")[2]]
        sys.modules[module.__name__] = import_module(f"{__package__}.{new}")
