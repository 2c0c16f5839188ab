"""Each call of an accelerated model: on our engine while that is right, or else as before."""

import inspect
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from torch import Tensor, nn

from forcebench.accelerating.by_module import ReplacedCall
from forcebench.accelerating.choice import Choice, caller_differentiates, tallied, trains
from forcebench.accelerating.comparison import Comparison, Probe
from forcebench.accelerating.engine import Engine, Mapped, native_for
from forcebench.core.declared import first_tensor
from forcebench.core.derivatives import Outputs
from forcebench.errors import Unsupported
from forcebench.integrations import Package, say
from forcebench.integrations.common.adapter import Adapter, Arguments
from forcebench.integrations.common.checked_call import (
    CheckedCall,
    cause_of,
    guard_of,
    method_paths,
)
from forcebench.integrations.common.plain import Settings
from forcebench.integrations.e3nn.replacement import holds_convolution
from forcebench.strategies import load_strategy
from forcebench.strategies.auto import Work
from forcebench.strategies.tabulated import Tabulated
from forcebench.tables.adaptive import tables_of
from forcebench.verify.probes import loss_on
from forcebench.verify.verdict import Verdict


class _Built(NamedTuple):
    settings: Settings
    native: nn.Module
    engines: Choice[Engine]


class _ProbeNotCovered(Exception):
    pass


class AcceleratedCall(CheckedCall[_Built]):
    def __init__(self, model: nn.Module, package: Package, strategy: str, strict: bool) -> None:
        super().__init__(model, package, strict)
        self._package, self._strategy = package, strategy
        self._signature = inspect.signature(model.forward)
        self._by_module: ReplacedCall | None = None
        self._describe()

    @cached_property
    def _adapter(self) -> Adapter:
        """On first use, where a release that its imports do not fit is refused like any other."""
        assert self._package.adapter
        return resolve_name(self._package.adapter)()

    @cached_property
    def _own_forward(self) -> ReplacedCall:
        return ReplacedCall(self._model, self._package, self._strategy, self._strict)

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not self._refused and any(map(kwargs.get, self._adapter.need_own_forward)):
            return self._own_forward(model, *args, **kwargs)
        return super().__call__(model, *args, **kwargs)

    def _bound(self, args: tuple[Any, ...], kwargs: Arguments) -> Callable[[], Any] | None:
        (bound := self._signature.bind(*args, **kwargs)).apply_defaults()
        call = dict(bound.arguments)
        by_caller = caller_differentiates(_called(self._adapter.positions, call))
        request = self._adapter.read(self._model, call)
        if not (built := self._fast(call)):
            return None
        graph = request.training or not request.forces
        higher = by_caller or request.hessian or (request.training and not trains(self._model))
        work = Work(request.batch.positions, request.batch.edges.shape[1], graph, graph and higher)
        engine = built.engines.way_for(work)
        return partial(tallied, self._tally, engine, request, engine.indexed(request))

    def _as_before(self, reason: str, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        if self._by_module:
            return self._by_module(self._model, *args, **kwargs)
        return super()._as_before(reason, args, kwargs)

    def _describe(self) -> Settings | None:
        try:
            return self._adapter.describe(self._model)
        except Exception as error:
            if holds_convolution(self._model):
                say(f"{self._name} keeps its own forward: {cause_of(error)}")
                self._by_module = self._own_forward
                self._refused = True
            else:
                self._refuse(cause_of(error))
            return None

    def _build(self) -> _Built | None:
        if not (settings := self._describe()):
            return None
        native = native_for(self._adapter, self._model, settings, strategy := self._strategy)
        if reason := _against_a_table(native, strategy):
            strategy = strategy.replace("tabulated", "custom_op")
            self._say_once(f"{self._name} gets {strategy}: {reason}")
        build = partial(Engine, Mapped(self._adapter, self._model, settings, native))
        engines = Choice(strategy, build, first_tensor(native), bool(tables_of(native)))
        return _Built(settings, native, engines)

    def _accept(self, fast: _Built) -> tuple[str, Callable[[], bool]]:
        adapter, unread = self._adapter, method_paths(self._model, self._adapter.constructors)
        guard = guard_of(self._model, [*adapter.set_by_each_call, *unread], adapter.is_built_in)
        native = f"our {type(fast.native).__name__} ({fast.engines})"
        return f"the forward of {self._name} with {native}", guard.holds

    def _compare(self, fast: _Built, call: Arguments, first: bool) -> Verdict:
        adapter = self._adapter
        comparison = Comparison(self._model, first, adapter.for_check)
        mapped = Mapped(adapter, comparison.copy, fast.settings, fast.native)

        def candidate(strategy: str, copy: nn.Module, probe: Arguments) -> Outputs:
            # With new tables each time. A capture would cost several steps.
            engine = Engine(mapped, strategy, replayed=False)
            try:
                request = adapter.read(copy, probe)
            except Unsupported as reason:
                raise _ProbeNotCovered(reason) from None
            return adapter.quantities(engine(request, engine.indexed(request)))

        def reference(copy: nn.Module, probe: Arguments) -> Outputs:
            # Not `copy(...)`, which `launch` would accelerate.
            return adapter.quantities(copy.forward(**probe))

        cuts = adapter.probes(comparison.copy, call)
        probes = [Probe(cut, list(_called(adapter.positions, cut))) for cut in cuts]
        needed = ["forces", loss_on("forces")] if first else ["forces"]

        def judge(strategy: str) -> Verdict:
            return comparison.verdict(
                partial(candidate, strategy), reference, probes, needed, defaults_to_float64=True
            )

        try:
            return fast.engines.verdict(judge, first)
        except _ProbeNotCovered as reason:
            return Verdict(doubt=f"on a part of this batch, {reason}")


def _called(name: str, arguments: Arguments) -> Iterator[Tensor]:
    for key, value in arguments.items():
        if key == name:
            yield value
        elif isinstance(value, dict):
            yield from _called(name, value)


def _against_a_table(native: nn.Module, strategy: str) -> str | None:
    if not issubclass(load_strategy(strategy), Tabulated):
        return None
    return None if tables_of(native) else "it has no network of one distance to tabulate"
