"""`launch` inside the trainer's interpreter: it meets the models, and sums up at the exit.

Nothing here knows a trainer's code: only the module that defines each package's models.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from forcebench.accelerating import accelerate, leave_as_before
from forcebench.core.progress import say
from forcebench.integrations import PACKAGES, Package
from forcebench.integrations.common.tally import TALLIES

# As torchrun, Slurm, Open MPI and Lightning set it.
_RANKS = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "LOCAL_RANK")


class Watcher:
    def __init__(self, strategy: str, strict: bool) -> None:
        self._strategy, self._strict = strategy, strict
        self._unknown: str | None = None
        self._after_import: dict[str, Callable[[], None]] = {"torch": self._watch_for_unknown}
        for package in PACKAGES.values():
            self._after_import[package.module] = partial(self._divert, package)
            if package.hidden_model:
                module, hidden = package.hidden_model
                self._after_import[module] = partial(self._meet_calculators, hidden)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in self._after_import else None
        if spec is not None and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_divert(module: ModuleType) -> None:
                execute(module)
                self._after_import[name]()

            spec.loader.exec_module = execute_and_divert
        return spec

    def _divert(self, package: Package) -> None:
        from forcebench._torch.batching import without_dynamo
        from forcebench._torch.calls import divert_calls

        def first_call(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            return accelerate(model, self._strategy, strict=self._strict)(*args, **kwargs)

        for kind in package.loaded_classes():
            divert_calls(kind, without_dynamo(first_call) if package.overrides else first_call)

    def _meet_calculators(self, hidden: str) -> None:
        meet = partial(accelerate, strategy=self._strategy, strict=self._strict)
        resolve_name(hidden).on_first_use(meet)

    def _watch_for_unknown(self) -> None:
        """Every module's call passes through here, until the first model has been met."""
        import torch
        from torch.optim.optimizer import register_optimizer_step_post_hook

        from forcebench._torch.calls import divert_calls, plain_call

        weights: dict[str, int] = {}  # of each class that has been called

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            name = None
            if TALLIES or _library(module) == "forcebench":  # as under `Calculator`
                divert_calls(torch.nn.Module, None)
            elif not torch.compiler.is_compiling() and _name(module) not in weights:
                weights[_name(module)] = _size(module)
                if name := _own_model_in(module):
                    divert_calls(torch.nn.Module, None)
            result = plain_call(module)(*args, **kwargs)
            self._leave_alone(name)  # unless it was a wrapper around one that we know
            return result

        def after_a_step(*_: object) -> None:
            """Only now is it sure that a library's module was no part of a model that we know."""
            divert_calls(torch.nn.Module, None)
            self._leave_alone(max(weights, key=weights.__getitem__, default=None))

        divert_calls(torch.nn.Module, call)
        register_optimizer_step_post_hook(after_a_step)

    def _leave_alone(self, name: str | None) -> None:
        if name and not (TALLIES or self._unknown):
            names = ", ".join(package.name for package in PACKAGES.values())
            cure = "one that is built on e3nn, and not scripted, can go to forcebench.accelerate"
            reason = f"it is none of the models that launch knows in {names}; {cure}"
            self._unknown = leave_as_before(name, reason, self._strict)

    def sum_up(self, launched: int, started: int) -> None:
        """One line a model. Of several ranks the first speaks, and any that had a fallback."""
        if os.getpid() != started:  # a fork, such as a data loader's worker
            return
        rank = next(filter(None, map(os.environ.get, _RANKS)), None)
        title = "summary" if rank is None else f"summary of rank {rank}"
        called = {name: x for name, x in TALLIES.items() if x.on_kernels or x.as_before}
        for name, tally in called.items():
            if rank in (None, "0") or tally.as_before:
                say(f"{title}: {tally.summary(name)}")
        # A command that imports none of the packages may have left the work to its children.
        imported = any(package.import_name in sys.modules for package in PACKAGES.values())
        if not called and (self._unknown or (imported and started == launched)):
            reason = self._unknown or "this process called no PyTorch model that it knows"
            say(f"{title}: nothing was accelerated: {reason}")


def _name(module: Any) -> str:
    script = getattr(module, "original_name", None)
    return f"the TorchScript of {script}" if script else type(module).__name__


def _library(module: Any) -> str:
    return type(module).__module__.partition(".")[0]


def _size(module: Any) -> int:
    """A lazy weight has none before its first call, and raises if asked."""
    from torch.nn.parameter import is_lazy

    return sum(1 if is_lazy(x) else x.numel() for x in module.parameters())


def _own_model_in(module: Any) -> str | None:
    """The outermost part with weights that is scripted, or of no library that we know."""
    from torch.jit import ScriptModule

    libraries = {"torch", "e3nn", *(package.import_name for package in PACKAGES.values())}
    own = (x for x in module.modules() if _library(x) not in libraries)
    parts = [module] if isinstance(module, ScriptModule) else own
    return next((_name(x) for x in parts if _size(x)), None)
