"""torch-pme's mesh calculators, with their k-space filter kept from call to call.

A calculator gives potentials and not energies, so no model of ours replaces it. Its own forward
runs, and is spared the wave vectors, the kernel and P3M's influence function.
"""

import inspect
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.calls import divert_calls, has_hooks, plain_call
from forcebench._torch.dispatch import is_traced, is_transformed
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs
from forcebench.errors import Unsupported, WrongDerivative
from forcebench.integrations import Package, package_of, say
from forcebench.integrations.common.adapter import Arguments
from forcebench.integrations.common.known import require_known_tree
from forcebench.integrations.torchpme.kept_filter import KeptFilter, are_followed
from forcebench.strategies.eager import Eager
from forcebench.verify.comparison import Quantities, worst
from forcebench.verify.driver import verify
from forcebench.verify.probes import Trial, noise, with_gradients
from forcebench.verify.verdict import Verdict


class CachedCall:
    """Each call of an accelerated calculator. Every strategy gives the same cache."""

    def __init__(
        self, calculator: nn.Module, package: Package, strategy: str, strict: bool
    ) -> None:
        self._calculator, self._package, self._strict = calculator, package, strict
        self._name = type(calculator).__name__
        self._signature = inspect.signature(calculator.forward)
        self._kept: KeptFilter | None = None
        self._checked_for, self._said = set[object](), set[str]()
        self.refusal: str | None = None
        self._disagrees = False

    def __call__(self, calculator: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        run, kept, fault = partial(plain_call(calculator), *args, **kwargs), None, None
        if calculator is self._calculator and not (self.refusal or is_traced()):
            try:
                kept = self._kept_for(self._signature.bind(*args, **kwargs).arguments)
            except Unsupported as reason:
                self._say_once(f"some calls of {self._name} run as before: {reason}")
            except Exception as error:
                fault = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        if kept:
            with kept.in_use():
                return run()
        if self._strict and self._disagrees:
            raise WrongDerivative(f"{self._name}: {self.refusal}")
        result = run()  # bad arguments get the package's own error, and are no cause to refuse
        if fault:
            self._refuse(f"it is not as forcebench expects ({fault})")
        return result

    def _kept_for(self, call: Arguments) -> KeptFilter | None:
        cell, kspace_filter = call["cell"], self._calculator.get_submodule("kspace_filter")
        self._require_usual_context(cell)
        if "update" in vars(kspace_filter):
            raise Unsupported("its filter's update has been replaced")
        kept = self._kept
        if not kept or kept.filter is not kspace_filter or (tensors := kept.tensors()) is None:
            try:
                require_known_tree(kspace_filter)  # with its potential
            except Unsupported as reason:
                self._refuse(str(reason))
                return None
            kept = self._kept = KeptFilter(kspace_filter)
            tensors, self._checked_for = kept.tensors() or [], set()
        if are_followed(tensors):
            raise Unsupported("the potential needs a gradient, which a kept filter would lose")
        frozen = not any(x.requires_grad for x in tensors)
        if (conditions := (cell.dtype, cell.device, frozen)) not in self._checked_for:
            # With a potential that trains, the cache serves only while grad mode is off.
            with torch.set_grad_enabled(frozen):
                verdict, unchanged = _check(self._calculator, kept, call)
            if not self._accepts(verdict, unchanged):
                return None
            self._checked_for.add(conditions)
        return kept

    def _require_usual_context(self, cell: Tensor) -> None:
        if are_followed([cell]) or isinstance(cell, nn.Parameter):
            raise Unsupported("the cell needs a gradient, which a kept filter would lose")
        if has_hooks(self._calculator):
            raise Unsupported("it has hooks, which may change its filter")
        if is_transformed() or torch.is_inference_mode_enabled():
            raise Unsupported("they are inside torch.func, forward mode or inference mode")
        if torch.is_autocast_enabled(cell.device.type):
            raise Unsupported("they are under autocast")
        if cell.is_cuda and torch.cuda.is_current_stream_capturing():
            raise Unsupported("a CUDA graph is being captured")

    def _accepts(self, verdict: Verdict, unchanged: bool) -> bool:
        name, package = self._name, f"{self._package.name} {self._package.version()}"
        if verdict.reason:
            self._disagrees = True
            self._refuse(f"our results differ from those of {package} in {verdict.reason}")
        elif not unchanged:
            self._refuse("a call changes what its filter is computed from")
        elif not verdict.ok:
            self._say_once(f"{name} runs as before until a batch can check it: {verdict.doubt}")
        else:
            say(
                f"{name} keeps its k-space filter while the cell and the potential stay the same; "
                f"its results equal those of {package} to {worst(verdict.errors.values()):.0e}"
            )
        return verdict.ok and unchanged

    def _refuse(self, reason: str) -> None:
        self.refusal = reason
        self._say_once(f"{self._name} runs as before: {reason}")

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            say(line)


def _check(calculator: nn.Module, kept: KeptFilter, call: Arguments) -> tuple[Verdict, bool]:
    """The package's result, against one from the cache after the filter has served another cell.

    Also whether that other cell left the filter's settings as they were.
    """
    cell, unchanged = call["cell"].detach(), []

    def plain(given: Tensor, _: Trial) -> Quantities:
        """On random charges, since a model's own may start as zeros."""
        charges = noise(call["charges"].shape).to(call["charges"]).requires_grad_()
        variables = {"charges": charges, "positions": call["positions"].detach().requires_grad_()}
        potentials = calculator.forward(**call | variables | {"cell": given})
        return with_gradients({"potentials": potentials}, variables)

    def cached(given: Tensor, trial: Trial) -> Quantities:
        plain(0.9 * given, trial)  # first too, or a random kernel would draw as the reference did
        with kept.in_use():
            plain(given, trial)
        plain(0.9 * given, trial)
        unchanged.append(kept.tensors() is not None)
        with kept.in_use():
            return plain(given, trial)

    verdict = verify(
        "first call", cached, plain, [cell], cell.dtype, needed=["potentials"], in_float64=False
    )
    return verdict, all(unchanged)


class CachedFilter(Eager):
    """The matrix's `cached_filter`: autograd, with the model's calculators accelerated."""

    def __init__(self, model: nn.Module, stress: bool) -> None:
        super().__init__(model, stress)
        self._calls = []
        for module in model.modules():
            if (package := package_of(module)) and package.name == "torch-pme":
                self._calls.append(call := CachedCall(module, package, "eager", strict=False))
                divert_calls(module, MethodType(call, module))
        if not self._calls:
            raise Unsupported(f"{type(model).__name__} holds no mesh calculator of torch-pme")

    def __call__(self, batch: Batch) -> Outputs:
        outputs = super().__call__(batch)
        for call in self._calls:
            if call.refusal:  # or the cell would time the plain calculator under this name
                raise Unsupported(call.refusal)
        return outputs
