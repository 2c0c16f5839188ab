"""Where a task runs, and how work is observed there."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Usage:
    """Of the tensors that a piece of work allocates itself."""

    peak_bytes: int
    retained_bytes: int  # still alive when the work has returned
    matmul_flops: int


class Target(ABC):
    device: torch.device

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until the device has done all that it was given."""

    @abstractmethod
    def observe(self, *work: Callable[[], object]) -> Usage:
        """Run the pieces of `work` in turn, untimed. Pieces bound the observer's own memory."""

    @abstractmethod
    def hardware(self) -> dict[str, Any]:
        """A description for the record, with nothing that identifies the machine."""
