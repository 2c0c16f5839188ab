"""Adam over batches that change, each with its own new neighbour list."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from forcebench.core.declared import trainable
from forcebench.core.settings import require_count, require_positive
from forcebench.gate import Gate
from forcebench.gate.probe import Case, Probe, loss_terms
from forcebench.tasks import Loop
from forcebench.tasks.draws import drawn_batches
from forcebench.tasks.train import Train
from forcebench.verify.verdict import Wrong
from forcebench.verify.weights import copy_of, using


class TrainLoop(Train, Loop):
    """Trains on the system's labels if it has them, and on made-up targets if not."""

    largest_gradient: float | None = None  # its norm

    def __init__(self, steps: int = 30, batch_size: int = 4, learning_rate: float = 1e-4) -> None:
        require_count("task.steps", steps, least=2)
        require_count("task.batch_size", batch_size)
        require_positive("task.learning_rate", learning_rate)
        self.steps, self.batch_size, self.learning_rate = steps, batch_size, learning_rate

    def first_probe(self, whole: Probe) -> Probe:
        self._batches = drawn_batches(whole, self.steps, self.batch_size)
        return self._batches[0]

    def run(self, fast: nn.Module, first: Probe) -> Iterator[None]:
        parameters = trainable(fast)
        optimiser = torch.optim.Adam(parameters.values(), self.learning_rate, foreach=True)
        self._losses: list[float] = []
        self._edges: list[int] = []
        with using(fast, copy_of(fast, list(parameters))):
            try:
                yield
                for probe in self._batches:
                    self._update(fast, optimiser, labelled_case(probe, fast))
                    yield
            finally:
                optimiser.zero_grad()
                self._trained = copy_of(fast, list(parameters))

    def conclude(self, gate: Gate, step_seconds: float) -> dict[str, float]:
        # The gate keeps to made-up targets: near a fit, real residuals are mostly rounding.
        last = replace(self._batches[-1], rattle=1)
        gate.check("trained_weights", last, weights=self._trained, keep=False)
        atoms = [probe.workload.atoms for probe in self._batches]
        return {
            "atoms_per_second": float(np.mean(atoms)) / step_seconds,
            "most_atoms": max(atoms),
            "fewest_edges": min(self._edges),
            "most_edges": max(self._edges),
            "first_loss": self._losses[0],
            "last_loss": self._losses[-1],
        }

    def _update(self, fast: nn.Module, optimiser: torch.optim.Optimizer, case: Case) -> None:
        optimiser.zero_grad()
        energy_term, force_term = loss_terms(fast(case.batch), case)
        loss = energy_term + force_term
        if not loss.isfinite():
            raise Wrong(f"the loss is NaN or infinite at step {len(self._losses)} of the run")
        loss.backward()
        if self.largest_gradient:
            nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], self.largest_gradient)
        optimiser.step()
        self._losses.append(loss.item())
        self._edges.append(len(case.batch.shifts))


def labelled_case(probe: Probe, fast: nn.Module) -> Case:
    case = probe.case(fast)
    if probe.workload.energies is None:
        return case
    whole = probe.workload.expanded()
    energies, forces = map(case.sizes.new_tensor, (whole.energies, whole.forces))
    return replace(case, energy_targets=energies / case.sizes, force_targets=forces)
