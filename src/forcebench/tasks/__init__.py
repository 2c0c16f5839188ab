"""Which derivatives are wanted, and the step that is timed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torch import Tensor, nn

from forcebench.tasks.probe import Case, Probe

if TYPE_CHECKING:
    from forcebench.gate import Gate

# By quantity; a gradient has one entry for each parameter, named "quantity/parameter".
Quantities = dict[str, Tensor]


class Task(ABC):
    stress = False
    trains = False  # differentiates in the parameters
    second_order = False

    def configure(self, model: nn.Module) -> None:
        """Put the model in the mode that a user would run this task in."""
        model.train(self.second_order)
        if not self.trains:
            model.requires_grad_(False)

    def first_probe(self, whole: Probe) -> Probe:
        """What the first step runs on, given the whole workload."""
        return whole

    @abstractmethod
    def step(self, fast: nn.Module, case: Case) -> Quantities:
        """The work that is timed."""

    def checked(self, fast: nn.Module, case: Case) -> Quantities:
        """What the gate compares, from calls of `step`."""
        return self.step(fast, case)

    def expected(self, eager: nn.Module, case: Case) -> Quantities:
        """The same quantities from the reference, which may take a shorter route."""
        return self.checked(eager, case)


class Loop(Task):
    """A task whose steps differ from each other, and build their own neighbour lists."""

    steps: int

    @abstractmethod
    def run(self, fast: nn.Module, first: Probe) -> Iterator[None]:
        """Yield once when ready, then after each step. Every run starts from the same state."""

    @abstractmethod
    def conclude(self, gate: "Gate", step_seconds: float) -> dict[str, float]:
        """Check where the last run ended, and give the task's metrics."""
