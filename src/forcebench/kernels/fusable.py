"""A model's hot spot, written twice: in plain PyTorch and as a native kernel."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from torch import nn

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

    @cached_property
    def program(self) -> Program:
        formula = Formula()
        self.describe(formula)
        return formula.program()


def hot_spots(model: nn.Module) -> list[HotSpot]:
    return [module for module in model.modules() if isinstance(module, HotSpot)]


@contextmanager
def native_kernels(modules: list[HotSpot]) -> Iterator[None]:
    """Switches the modules to their kernels, and back: the model stays plain for its owner."""
    for module in modules:
        module.use_native = True
    try:
        yield
    finally:
        for module in modules:
            module.use_native = False
