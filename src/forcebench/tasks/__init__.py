"""Which derivatives are wanted, and the step that is timed."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping

from torch import nn

from forcebench.gate import Gate
from forcebench.gate.probe import Probe
from forcebench.gate.task import Task as Task


class Loop(Task):
    """A task whose steps differ from each other, and build their own neighbour lists."""

    steps: int
    curves: Mapping[str, list[float]] = {}  # numbers along the last run, once it is concluded

    @abstractmethod
    def run(self, fast: nn.Module, first: Probe) -> Iterator[None]:
        """Yield once when ready, then after each step. Every run starts from the same state."""

    @abstractmethod
    def conclude(self, gate: Gate, step_seconds: float) -> dict[str, float]:
        """Check where the last run ended, and give the task's metrics."""
