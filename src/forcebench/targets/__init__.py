"""Where a task runs, and how work is observed there."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from forcebench.prepared import Prepared, prepare
from forcebench.tasks import Task


@dataclass(frozen=True)
class Usage:
    """Of the tensors that a piece of work allocates itself."""

    peak_bytes: int
    retained_bytes: int  # still alive when the work has returned
    matmul_flops: int | None  # None where the operations cannot be seen


class Target(ABC):
    device: torch.device
    matmul_size = 1024  # of a square product that reaches the device's full rate

    @classmethod  # noqa: B027
    def require(cls) -> None:
        """Raise `Unavailable`, with the reason, unless this machine has the target."""

    def deploy(self, model: nn.Module, strategy: str, task: Task) -> Prepared:
        """The module that is checked and timed."""
        return prepare(model, strategy, stress=task.stress)

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until the device has done all that it was given."""

    @abstractmethod
    def observe(self, *work: Callable[[], object]) -> Usage:
        """Run the pieces of `work` in turn, untimed. Pieces bound the observer's own memory."""

    @abstractmethod
    def hardware(self) -> dict[str, Any]:
        """A description for the record, with nothing that identifies the machine."""
