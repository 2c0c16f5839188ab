"""Each call of a model with some methods overridden while that is right, or else as before."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from forcebench._torch.batching import without_dynamo
from forcebench._torch.calls import plain_call
from forcebench.accelerating.any_model import Call, outputs_of
from forcebench.accelerating.comparison import Comparison, Probe
from forcebench.errors import Unsupported
from forcebench.integrations import Package, say
from forcebench.integrations.common.checked_call import CheckedCall, guard_of, method_paths
from forcebench.integrations.common.overrides import Overrides, overrides_for
from forcebench.verify.comparison import WHOLE_LOSS
from forcebench.verify.verdict import Verdict


class OverriddenCall(CheckedCall[Overrides]):
    def __init__(self, model: nn.Module, package: Package, strategy: str, strict: bool) -> None:
        super().__init__(model, package, strict)
        # fairchem's calculator compiles its model by default, and a trace would be the plain one.
        self._uncompiled = without_dynamo(super().__call__)
        if strategy not in ("auto", "custom_op"):
            say(f"{self._name} gets custom_op: its own forward runs, which {strategy} cannot take")

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return self._uncompiled(model, *args, **kwargs)

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any] | None:
        overrides = self._fast((args, kwargs))
        return partial(overrides, self._model, *args, **kwargs) if overrides else None

    def _build(self) -> Overrides:
        if not (kind := overrides_for(self._model)):
            raise Unsupported("it has lost its convolutions")
        overrides = kind(self._model)
        if self._strict and overrides.kept:
            raise Unsupported(overrides.kept)
        return overrides

    def _accept(self, fast: Overrides) -> tuple[str, Callable[[], bool]]:
        paths = [path for path, _ in self._model.named_modules()]
        ignored = [f"{x}.{name}".lstrip(".") for x in paths for name in fast.set_by_each_call]
        guard = guard_of(self._model, ignored + method_paths(self._model, fast.constructors))
        return f"modules of {self._name} with kernels ({fast})", guard.holds

    def _compare(self, fast: Overrides, call: Call, first: bool) -> Verdict:
        bound = inspect.signature(self._model.forward).bind(*call[0], **call[1])
        cut, positions = fast.probe(dict(bound.arguments))
        return Comparison(self._model, first, fast.for_check).verdict(
            lambda copy, given: outputs_of(partial(fast, copy), given),
            lambda copy, given: outputs_of(plain_call(copy), given),
            [Probe(((), cut), [positions])],
            needed=[WHOLE_LOSS] if first else [],
        )
