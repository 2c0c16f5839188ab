"""torch-pme's mesh calculators, with their k-space filter kept from call to call.

A calculator gives potentials and not energies, so no model of ours replaces it. Its own forward
runs, and is spared the wave vectors, the kernel and P3M's influence function.
"""

import inspect
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.calls import divert_calls, plain_call
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs
from forcebench.errors import Unsupported
from forcebench.integrations import Package, package_of
from forcebench.integrations.common.adapter import Arguments
from forcebench.integrations.common.checked_call import CheckedCall
from forcebench.integrations.common.known import require_known_tree
from forcebench.integrations.torchpme.kept_filter import KeptFilter, are_followed
from forcebench.strategies.eager import Eager
from forcebench.verify.comparison import Quantities
from forcebench.verify.driver import verify
from forcebench.verify.probes import Trial, noise, with_gradients
from forcebench.verify.verdict import Verdict


class CachedCall(CheckedCall[KeptFilter]):
    """Each call of an accelerated calculator. Every strategy gives the same cache."""

    def __init__(
        self, calculator: nn.Module, package: Package, strategy: str, strict: bool
    ) -> None:
        super().__init__(calculator, package, strict)
        self._signature = inspect.signature(calculator.forward)

    @property
    def refusal(self) -> str | None:
        return self._reason if self._refused else None

    @property
    def _filter(self) -> nn.Module:
        return self._model.get_submodule("kspace_filter")

    def _bound(self, args: tuple[Any, ...], kwargs: Arguments) -> Callable[[], Any] | None:
        call = self._signature.bind(*args, **kwargs).arguments
        if are_followed([call["cell"]]) or isinstance(call["cell"], nn.Parameter):
            raise Unsupported("the cell needs a gradient, which a kept filter would lose")
        if are_followed(self._settings()):
            raise Unsupported("the potential needs a gradient, which a kept filter would lose")
        if "update" in vars(self._filter):
            raise Unsupported("its filter's update has been replaced")
        kept = self._fast(call)
        run = partial(plain_call(self._model), *args, **kwargs)
        return kept.in_use()(run) if kept else None

    def _settings(self) -> list[Tensor]:
        return [*self._filter.parameters(), *self._filter.buffers()]

    def _build(self) -> KeptFilter:
        require_known_tree(self._filter)  # with its potential
        return KeptFilter(self._filter)

    def _accept(self, fast: KeptFilter) -> tuple[str, Callable[[], bool]]:
        def outline() -> list[object]:
            return [self._filter, *((x.dtype, x.device, x.requires_grad) for x in self._settings())]

        checked = outline()
        replaced = f"the k-space filter of {self._name} with one that is kept from call to call"
        return replaced, lambda: outline() == checked and fast.tensors() is not None

    def _compare(self, fast: KeptFilter, call: Arguments, first: bool) -> Verdict:
        """On random charges, since a model's own may start as zeros."""

        def plain(cell: Tensor, _: Trial) -> Quantities:
            charges = noise(call["charges"].shape).to(call["charges"]).requires_grad_()
            given = {"charges": charges, "positions": call["positions"].detach().requires_grad_()}
            potentials = self._model.forward(**call | given | {"cell": cell})
            return with_gradients({"potentials": potentials}, given)

        def cached(cell: Tensor, trial: Trial) -> Quantities:
            if first:  # fill the cache, and leave another cell's values on the filter
                fast.in_use()(plain)(cell, trial)
                plain(0.9 * cell, trial)
            return fast.in_use()(plain)(cell, trial)

        name, cell = "first call" if first else "live batch", call["cell"].detach()
        # With a potential that trains, the cache serves only while grad mode is off.
        with torch.set_grad_enabled(not any(x.requires_grad for x in self._settings())):
            try:
                return verify(
                    name, cached, plain, [cell], cell.dtype, needed=["potentials"], in_float64=False
                )
            except (TypeError, ValueError) as error:  # as torch-pme refuses bad arguments
                return Verdict(doubt=str(error))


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
