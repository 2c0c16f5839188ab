"""Each call of a model whose e3nn modules are replaced while that is right, or else as before."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from torch import nn

from forcebench._torch.calls import plain_call
from forcebench._torch.modules import optimized_execution
from forcebench.accelerating.any_model import Call, outputs_of, probes, tensors_in
from forcebench.accelerating.comparison import Comparison, Probe
from forcebench.errors import Unsupported
from forcebench.integrations import Package, say
from forcebench.integrations.common.checked_call import CheckedCall, guard_of
from forcebench.integrations.e3nn.replacement import Replacement, holds_convolution
from forcebench.strategies import load_strategy
from forcebench.strategies.tabulated import Tabulated
from forcebench.verify.comparison import WHOLE_LOSS
from forcebench.verify.verdict import Verdict

_SMALL_PROBE = 10_000  # numbers in all its tensors


def models_in(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost that hold a convolution. Containers and Lightning's modules are not called."""
    if type(module).forward is nn.Module.forward or hasattr(module, "training_step"):
        for child in module.children():
            yield from models_in(child)
    elif holds_convolution(module):
        yield module


class ReplacedCall(CheckedCall[Replacement]):
    def __init__(
        self, model: nn.Module, package: Package | None, strategy: str, strict: bool
    ) -> None:
        super().__init__(model, package, strict)
        self._largest_probe = 0
        self._tabulated = issubclass(load_strategy(strategy), Tabulated)
        given = "tabulated" if self._tabulated else "custom_op"
        if getattr(model, "is_compile_graph_model", False):
            self._refuse("it compiles itself; set its compile_mode to eager")
        elif strategy != given:
            say(f"{self._name} gets {given}: its own forward runs, which {strategy} cannot take")

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any] | None:
        replacement = self._fast((args, kwargs))
        return partial(replacement, self._model, *args, **kwargs) if replacement else None

    def _build(self) -> Replacement:
        return Replacement(self._model, self._tabulated)

    def _accept(self, fast: Replacement) -> tuple[str, Callable[[], bool]]:
        modules = fast.modules_of(self._model)
        guard = guard_of(nn.ModuleList(modules))

        def holds() -> bool:
            with suppress(AttributeError):  # a module is gone
                return fast.modules_of(self._model) == modules and guard.holds()
            return False

        return f"modules of {self._name} with kernels ({fast})", holds

    def _compare(self, fast: Replacement, call: Call, first: bool) -> Verdict:
        # The package needs far more memory than we do, and has shown that it has this much.
        most = inf if first else self._largest_probe
        if not (fitting := [probe for probe in probes(call) if _size(probe) <= most]):
            raise Unsupported("its batches cannot be cut down to the size of the first")
        comparison = Comparison(self._model, first)
        if self._tabulated and not first:  # or the probe would refine the tables of the run
            fast = self._build()

        @optimized_execution(False)
        def verdict_on(probe: Probe) -> Verdict:
            verdict = comparison.verdict(
                lambda copy, given: outputs_of(partial(fast, copy), given),
                lambda copy, given: outputs_of(plain_call(copy), given),
                [probe],
                needed=[WHOLE_LOSS] if first else [],
            )
            if first:
                self._largest_probe = max(2 * _size(probe), _SMALL_PROBE)
            return verdict

        for probe in fitting[:-1]:
            # Cutting the edges is a guess at what the arguments mean. A difference is no guess.
            with suppress(Exception):
                if (verdict := verdict_on(probe)).ok or verdict.reason:
                    return verdict
        return verdict_on(fitting[-1])


def _size(probe: Probe) -> int:
    return sum(x.numel() for x in tensors_in(probe.arguments))
