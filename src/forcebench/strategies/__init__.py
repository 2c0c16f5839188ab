"""Ways to get derivatives from a model. Each is a module here that names its class `STRATEGY`."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from importlib import import_module
from typing import TYPE_CHECKING

from forcebench.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from forcebench.compiler.inputs import Inputs
    from forcebench.core.batch import Batch
    from forcebench.core.derivatives import Outputs


class Strategy(ABC):
    kernels = False  # whether the model's hot spots run as native kernels
    # From the forces and the positions, where a package computes whole Hessians in its own way.
    own_hessian: "Callable[[Tensor, Tensor], Tensor] | None" = None

    def __init__(self, model: "nn.Module", stress: bool) -> None:
        self.model = model
        self.stress = stress

    @property
    def compilations(self) -> int:
        return 0

    @abstractmethod
    def __call__(self, batch: "Batch") -> "Outputs":
        """Energy, forces and, if asked for, stress; differentiable unless grad mode is off."""

    def completed(self, batch: "Batch") -> "Batch":
        """With what the strategy works out before its graph runs, and hands to it as input."""
        return batch

    def metrics(self) -> dict[str, float]:
        """What it chose in the last call, for the record."""
        return {}

    def on(self, inputs: "Inputs") -> "Outputs":
        """The same, with `inputs.tensors` standing in for the model's and the batch's."""
        other = copy(self)
        other.model = inputs.view(inputs.tensors)
        return other(inputs.batch(inputs.tensors))


def require_strategy(name: str) -> None:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    if name not in names:
        raise InputError(f"unknown strategy {name!r}; choose from {', '.join(names)}")


def load_strategy(name: str) -> type[Strategy]:
    require_strategy(name)
    return import_module(f"{__name__}.{name}").STRATEGY
