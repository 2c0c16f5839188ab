"""What the gate and the worker ask of a task."""

from abc import ABC, abstractmethod

from torch import nn

from forcebench.gate.probe import Case, Probe
from forcebench.verify.comparison import Quantities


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
