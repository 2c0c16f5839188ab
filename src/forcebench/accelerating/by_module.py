"""Each call of a model whose e3nn modules are replaced where that is proved, or else as before."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch import nn

from forcebench._torch.calls import plain_call
from forcebench.accelerating.by_module_proof import Call, probes, prove
from forcebench.accelerating.proved_call import ProvedCall, guard_of
from forcebench.core.progress import stage
from forcebench.errors import Unsupported
from forcebench.guard import ModelGuard
from forcebench.integrations import Package, say
from forcebench.integrations.e3nn.replacement import Replacement, holds_convolution
from forcebench.strategies import load_strategy
from forcebench.strategies.tabulated import Tabulated
from forcebench.verify.verdict import Verdict


def models_in(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost that hold a convolution. Containers and Lightning's modules are not called."""
    if type(module).forward is nn.Module.forward or hasattr(module, "training_step"):
        for child in module.children():
            yield from models_in(child)
    elif holds_convolution(module):
        yield module


class ReplacedCall(ProvedCall):
    def __init__(self, model: nn.Module, package: Package | None, strategy: str) -> None:
        super().__init__(model, package)
        self._proved: tuple[Replacement, list[nn.Module], ModelGuard] | None = None
        self._tabulated = issubclass(load_strategy(strategy), Tabulated)
        given = "tabulated" if self._tabulated else "custom_op"
        if getattr(model, "is_compile_graph_model", False):
            self._refuse(Unsupported("it compiles itself; set its compile_mode to eager"))
        elif strategy != given:
            say(f"{self._name} gets {given}: its own forward runs, which {strategy} cannot take")

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._serves(model):
            try:
                self._require_usual_context()
            except Unsupported as reason:
                self._pass_over(reason)
            else:
                with self._lock:
                    replacement = self._replacement((args, kwargs))
                if replacement:
                    return replacement(model, *args, **kwargs)
        return plain_call(model)(*args, **kwargs)

    def _replacement(self, call: Call) -> Replacement | None:
        if self._proved:
            replacement, modules, guard = self._proved
            with suppress(AttributeError):  # a module is gone
                if replacement.modules_of(self._model) == modules and guard.holds():
                    return replacement
        self._proved = None
        if not self._proof_is_due():
            return None
        try:
            with stage(f"building and proving our kernels for {self._name}"):
                replacement = Replacement(self._model, self._tabulated)
                verdict = self._verdict(replacement, call)
            if self._accepts(verdict, f"modules of {self._name} with kernels ({replacement})"):
                modules = replacement.modules_of(self._model)
                self._proved = replacement, modules, guard_of(nn.ModuleList(modules))
                return replacement
        except Exception as error:
            self._refuse(error)
        return None

    def _verdict(self, replacement: Replacement, call: Call) -> Verdict:
        *parts, whole = probes(call)
        for part in parts:
            # Cutting the edges is a guess at what the arguments mean. A difference is no guess.
            with suppress(Exception):
                if (verdict := prove(self._model, replacement, part)).ok or verdict.reason:
                    return verdict
        return prove(self._model, replacement, whole)
