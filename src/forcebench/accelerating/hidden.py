"""A calculator that hides its model: we accelerate a plain one on the same tensors."""

import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

from forcebench.accelerating import accelerate, leave_as_before
from forcebench.accelerating.calls import AcceleratedCall
from forcebench.accelerating.comparison import Comparison, Probe
from forcebench.core.derivatives import Outputs
from forcebench.errors import InputError, Unsupported
from forcebench.integrations import PACKAGES, Package
from forcebench.integrations.common.adapter import Arguments
from forcebench.integrations.common.checked_call import cause_of
from forcebench.integrations.common.hidden_model import HiddenModel
from forcebench.verify.verdict import Verdict


def accelerate_calculator(calculator: object, strategy: str, strict: bool) -> None:
    hidden, package = _hidden_in(calculator)
    if not hidden.is_hidden:
        accelerate(hidden.wrapper, strategy, strict=strict)
        return
    try:
        model = hidden.plain_model()
    except Exception as error:
        leave_as_before(f"{package.name}'s calculator", cause_of(error), strict)
    else:
        hidden.divert(partial(_HiddenCall(hidden, model, package, strategy, strict), model))


def _hidden_in(calculator: object) -> tuple[HiddenModel, Package]:
    for package in PACKAGES.values():
        module, kind = package.hidden_model or ("", "")
        if module in sys.modules and (hidden := resolve_name(kind).of(calculator)):
            return hidden, package
    raise InputError(f"model must be a torch.nn.Module, not {type(calculator).__name__}")


class _HiddenCall(AcceleratedCall):
    def __init__(self, hidden: HiddenModel, *arguments: Any) -> None:
        self._hidden = hidden
        super().__init__(*arguments)

    def _bound(self, args: tuple[Any, ...], kwargs: Arguments) -> Callable[[], Any] | None:
        self._hidden.require_covered(kwargs)
        return super()._bound(args, kwargs)

    def _plain(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._hidden.as_before(**kwargs)

    def _compare(self, fast: Any, call: Arguments, first: bool) -> Verdict:
        if first and not (verdict := self._compare_script(call)).ok:
            if verdict.reason:
                raise Unsupported(f"its script differs from {self._upstream} in {verdict.reason}")
            return verdict
        return super()._compare(fast, call, first)

    def _compare_script(self, call: Arguments) -> Verdict:
        """A script from a file holds the code of the release that wrote it."""
        adapter = self._adapter

        def flat(result: Any) -> Outputs:
            return {x: adapter.quantities(result)[x].flatten() for x in ("energy", "forces")}

        return Comparison(self._model, False, adapter.for_check).verdict(
            lambda _, probe: flat(self._plain(**probe)),
            lambda copy, probe: flat(copy.forward(**probe)),
            [Probe(cut, [cut[adapter.positions]]) for cut in adapter.probes(self._model, call)],
            needed=["forces"],
            defaults_to_float64=True,
        )
