"""A model in eval mode for simulation, while its owner may go on training it."""

from collections.abc import Callable
from itertools import chain
from typing import Any, Generic, TypeVar

from torch import nn

from forcebench._torch.views import separate_view
from forcebench.guard import ModelGuard

Built = TypeVar("Built")


class InEvalMode(Generic[Built]):
    """`build(model)` for a model in eval mode, and else the same of a view that shares its weights.

    Switching the model itself for each call would show in its owner's other threads.
    """

    def __init__(self, model: nn.Module, build: Callable[[nn.Module], Built], built: Built) -> None:
        self._model, self._build, self._built = model, build, built
        self._of_view: tuple[ModelGuard, Built] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_of_view": None}

    def __call__(self) -> Built:
        model = self._model
        if not any(module.training for module in model.modules()):
            return self._built
        if (known := self._of_view) is None or not known[0].holds():
            # A switch of its own may write to the weights, as when LoRA merges them.
            writes = any(map(_has_own_switch, model.modules()))
            guard = ModelGuard(model).remember(lambda *_: writes, by_identity=True)
            copied = chain(model.parameters(), model.buffers()) if writes else ()
            known = self._of_view = guard, self._build(separate_view(model, copied).eval())
        return known[1]


def _has_own_switch(module: nn.Module) -> bool:
    return type(module).train is not nn.Module.train or type(module).eval is not nn.Module.eval
