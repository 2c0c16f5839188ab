"""A model's hot spot, written twice: in plain PyTorch and as a native kernel."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from torch import nn

from forcebench._torch.views import original, view_of
from forcebench.kernels.program import Formula, Program


class HotSpot(nn.Module, ABC):
    """Holds no parameters, so both forms run on the model's own weights."""

    use_native = False

    @abstractmethod
    def plain(self, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def native(self, *args: Any, **kwargs: Any) -> Any:
        """The same result as `plain`."""

    def forward(self, *args: Any) -> Any:
        return self.native(*args) if self.use_native else self.plain(*args)


class Fusable(HotSpot):
    """A hot spot whose kernel, `self.program`, is generated from a formula."""

    @abstractmethod
    def describe(self, formula: Formula) -> None:
        """Writes what the kernel does for one item."""

    @property
    def program(self) -> Program:
        return original(self)._program

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name not in ("training", "use_native"):
            vars(self).pop("_program", None)

    @cached_property
    def _program(self) -> Program:
        formula = Formula()
        self.describe(formula)
        return formula.program(type(self).__name__)


def hot_spots(model: nn.Module) -> list[HotSpot]:
    return [module for module in model.modules() if isinstance(module, HotSpot)]


def with_kernels(model: nn.Module) -> nn.Module:
    """A view of the model whose hot spots use their kernels for good, as a recomputation needs."""
    return view_of(model, lambda module: HotSpot in type(module).__mro__, "use_native")
