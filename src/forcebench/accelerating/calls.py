"""Each call of an accelerated model: on our engine where that is proved, or else as before."""

import inspect
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import torch
from torch import nn

from forcebench._torch.calls import plain_call
from forcebench.accelerating.by_module import ReplacedCall
from forcebench.accelerating.engine import Engine, Mapped, native_for
from forcebench.accelerating.proof import prove
from forcebench.accelerating.proved_call import ProvedCall, cause_of, guard_of
from forcebench.core.declared import first_tensor
from forcebench.core.progress import stage
from forcebench.guard import ModelGuard
from forcebench.integrations import Package, say
from forcebench.integrations.common.adapter import Adapter, Arguments
from forcebench.integrations.common.plain import Settings
from forcebench.integrations.e3nn.replacement import holds_convolution
from forcebench.strategies import load_strategy
from forcebench.strategies.tabulated import Tabulated
from forcebench.tables.adaptive import tables_of


class AcceleratedCall(ProvedCall):
    def __init__(self, model: nn.Module, package: Package, strategy: str) -> None:
        super().__init__(model, package)
        self._package, self._strategy = package, strategy
        self._signature = inspect.signature(model.forward)
        self._proved: tuple[Engine, ModelGuard] | None = None
        self._by_module: ReplacedCall | None = None
        self._describe()

    @cached_property
    def _adapter(self) -> Adapter:
        """On first use, where a release that its imports do not fit is refused like any other."""
        assert self._package.adapter
        return resolve_name(self._package.adapter)()

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._serves(model):
            try:
                self._require_usual_context()
                call = self._arguments(args, kwargs)
                request = self._adapter.read(model, call)
                with self._lock:
                    engine = self._engine(call)
                batch = engine.indexed(request) if engine else None
            except Exception as error:
                self._pass_over(error)  # bad arguments get the package's own error
            else:
                if engine and batch:
                    return engine(request, batch)
        if self._by_module:
            return self._by_module(model, *args, **kwargs)
        return plain_call(model)(*args, **kwargs)

    def _describe(self) -> Settings | None:
        try:
            return self._adapter.describe(self._model)
        except Exception as error:
            if holds_convolution(self._model):
                say(f"{self._name} keeps its own forward: {cause_of(error)}")
                self._by_module = ReplacedCall(self._model, self._package, self._strategy)
                self._refused = True
            else:
                self._refuse(error)
            return None

    def _arguments(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def _engine(self, call: Arguments) -> Engine | None:
        if self._proved and self._proved[1].holds():
            return self._proved[0]
        self._proved = None
        if not self._proof_is_due():
            return None
        try:
            if (settings := self._describe()) and (engine := self._proved_engine(settings, call)):
                adapter = self._adapter
                self._proved = (
                    engine,
                    guard_of(self._model, adapter.set_by_each_call, adapter.is_built_in),
                )
                return engine
        except Exception as error:
            self._refuse(error)
        return None

    def _proved_engine(self, settings: Settings, call: Arguments) -> Engine | None:
        adapter, model, strategy = self._adapter, self._model, self._strategy
        with stage(f"proving our kernels against {self._name}"):
            native = native_for(adapter, model, settings, strategy)
            if reason := _against_a_table(native, strategy):
                strategy = strategy.replace("tabulated", "custom_op")
                self._say_once(f"{self._name} gets {strategy}: {reason}")
            verdict = prove(adapter, model, settings, native, strategy, call)
        replaced = f"the forward of {self._name} with our {type(native).__name__} ({strategy})"
        if not self._accepts(verdict, replaced):
            return None
        return Engine(Mapped(adapter, model, settings, native), strategy)


def _against_a_table(native: nn.Module, strategy: str) -> str | None:
    if not issubclass(load_strategy(strategy), Tabulated):
        return None
    if not tables_of(native):
        return "it has no network of one distance to tabulate"
    is_float32 = first_tensor(native).dtype == torch.float32
    return None if is_float32 else "a table has only the accuracy of float32"
