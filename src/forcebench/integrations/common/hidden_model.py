"""What a package provides whose calculator holds its model where no call can be diverted."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import nn

from forcebench.integrations.common.adapter import Arguments


class HiddenModel(Protocol):
    wrapper: nn.Module  # which holds the model
    is_hidden: bool  # if not, the wrapper is accelerated like any module

    @classmethod
    def of(cls, calculator: Any) -> "HiddenModel | None": ...

    @staticmethod
    def on_first_use(accelerate: Callable[[Any], object]) -> None:
        """For `launch`: hands over each calculator of this process."""

    def plain_model(self) -> nn.Module:
        """A model of the package's Python classes, on the same tensors."""

    def divert(self, call: Callable[..., Any]) -> None:
        """`call` takes the arguments of that model, by name."""

    def require_covered(self, call: Arguments) -> None: ...

    def as_before(self, **call: Any) -> Any: ...
