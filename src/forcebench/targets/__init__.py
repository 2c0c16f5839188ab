"""Where a task runs, and how work is observed there."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from forcebench.preparing import Prepared
from forcebench.strategies import Strategy
from forcebench.tasks import Task

if TYPE_CHECKING:
    from forcebench.targets.exported import Exported


@dataclass(frozen=True)
class Usage:
    """Of the tensors that a piece of work allocates itself. None is what cannot be seen."""

    peak_bytes: int | None
    retained_bytes: int | None  # still alive when the work has returned
    matmul_flops: int | None


UNOBSERVED = Usage(None, None, None)
Subject: TypeAlias = "Prepared | Exported"


class Target(ABC):
    device: torch.device
    matmul_size: int | None = 1024  # of a square product that reaches the device's full rate
    # Whether one deployed module serves other atom counts, and follows the model's weights.
    dynamic_shapes = True
    live_weights = True

    @classmethod  # noqa: B027
    def require(cls) -> None:
        """Raise `Unavailable`, with the reason, unless this machine has the target."""

    def deploy(self, strategy: Strategy, task: Task) -> Subject:
        """The module that is checked and timed."""
        return Prepared(strategy)

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until the device has done all that it was given."""

    @abstractmethod
    def observe(self, *work: Callable[[], object]) -> Usage:
        """Run the pieces of `work` in turn, untimed. Pieces bound the observer's own memory."""

    @abstractmethod
    def hardware(self) -> dict[str, Any]:
        """A description for the record, with nothing that identifies the machine."""
