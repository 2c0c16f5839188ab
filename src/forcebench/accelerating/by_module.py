"""Each call of a model whose e3nn modules are replaced while that is right, or else as before."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from torch import nn

from forcebench._torch.calls import plain_call
from forcebench._torch.modules import optimized_execution
from forcebench.accelerating.any_model import (
    Call,
    edges_in,
    named_tensors,
    outputs_of,
    probes,
    tensors_in,
)
from forcebench.accelerating.choice import Choice, caller_differentiates, tallied, trains
from forcebench.accelerating.comparison import Comparison, Probe
from forcebench.core.declared import first_tensor
from forcebench.core.derivatives import Outputs
from forcebench.errors import Unsupported
from forcebench.integrations import Package, say
from forcebench.integrations.common.checked_call import CheckedCall, guard_of
from forcebench.integrations.e3nn.replacement import Replacement, holds_convolution
from forcebench.strategies import load_strategy
from forcebench.strategies.auto import Work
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


class ReplacedCall(CheckedCall[Choice[Replacement]]):
    def __init__(
        self, model: nn.Module, package: Package | None, strategy: str, strict: bool
    ) -> None:
        super().__init__(model, package, strict)
        self._largest_probe, self._checked = 0, dict[str, Replacement]()
        self._strategy = "custom_op"
        if issubclass(load_strategy(strategy), Tabulated):
            self._strategy = "tabulated"
        # A table skips tensors, and only of a package's model do we know that nobody needs them.
        elif strategy == "auto" and package:
            self._strategy = "auto"
        if getattr(model, "is_compile_graph_model", False):
            self._refuse("it compiles itself; set its compile_mode to eager")
        elif strategy not in (self._strategy, "auto"):
            reason = f"its own forward runs, which {strategy} cannot take"
            say(f"{self._name} gets {self._strategy}: {reason}")

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any] | None:
        if not (choice := self._fast((args, kwargs))):
            return None
        tensors = [x for _, x in named_tensors("", (args, kwargs))] if len(choice.ways) > 1 else []
        # In eval mode a package keeps no graph of its forces, unless an argument asks for one.
        asked = any(kwargs.get(name) for name in ("training", "compute_hessian"))
        graph = self._model.training or asked
        higher = caller_differentiates(tensors) or (graph and not trains(self._model))
        work = Work(first_tensor(self._model), edges_in(tensors), refits=True, higher=higher)
        return partial(tallied, self._tally, choice.way_for(work), self._model, *args, **kwargs)

    def _build(self) -> Choice[Replacement]:
        tabulated = Replacement(self._model, self._strategy != "custom_op")
        if self._strict and tabulated.kept:
            raise Unsupported(tabulated.kept)
        ways = {"custom_op": tabulated.without_tables(), "tabulated": tabulated}
        return Choice(self._strategy, ways.__getitem__, first_tensor(self._model), has_tables=True)

    def _accept(self, choice: Choice[Replacement]) -> tuple[str, Callable[[], bool]]:
        fast = self._checked[list(choice.ways)[-1]]  # which knows how many tables it has read
        modules = fast.modules_of(self._model)
        guard = guard_of(nn.ModuleList(modules))

        def holds() -> bool:
            with suppress(AttributeError):  # a module is gone
                return fast.modules_of(self._model) == modules and guard.holds()
            return False

        return f"modules of {self._name} with kernels ({fast})", holds

    def _compare(self, choice: Choice[Replacement], call: Call, first: bool) -> Verdict:
        # The package needs far more memory than we do, and has shown that it has this much.
        most = inf if first else self._largest_probe
        if not (fitting := [probe for probe in probes(call) if _size(probe) <= most]):
            raise Unsupported("its batches cannot be cut down to the size of the first")
        comparison = Comparison(self._model, first)

        def candidate(strategy: str, copy: nn.Module, given: Call) -> Outputs:
            # Or a probe would refine the tables of the run.
            self._checked[strategy] = way = choice.ways[strategy].with_new_tables()
            return outputs_of(partial(way, copy), given)

        @optimized_execution(False)
        def judge(probe: Probe, strategy: str) -> Verdict:
            return comparison.verdict(
                partial(candidate, strategy),
                lambda copy, given: outputs_of(plain_call(copy), given),
                [probe],
                needed=[WHOLE_LOSS] if first else [],
            )

        def verdict_on(probe: Probe) -> Verdict:
            verdict = choice.verdict(partial(judge, probe), first)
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
