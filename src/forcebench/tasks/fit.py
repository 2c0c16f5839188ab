"""A whole training on a system's labels, with the errors on held-out frames after each epoch."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from forcebench.core.settings import require_count
from forcebench.errors import InputError
from forcebench.gate import Gate
from forcebench.gate.probe import Case, Probe, loss_terms
from forcebench.tasks.hvp import HessianVector
from forcebench.tasks.train_loop import TrainLoop, labelled_case
from forcebench.verify.comparison import Quantities

_CURVES = ("energy_rmse_ev_per_atom", "force_rmse_ev_per_angstrom")


class Fit(TrainLoop):
    """Adam on a cosine schedule, with clipped gradients. The last `held_out` frames only judge."""

    largest_gradient = 1.0

    def __init__(
        self, epochs: int = 60, batch_size: int = 4, learning_rate: float = 0.02, held_out: int = 32
    ) -> None:
        super().__init__(batch_size=batch_size, learning_rate=learning_rate)
        require_count("task.epochs", epochs)
        require_count("task.held_out", held_out)
        self.epochs, self.held_out = epochs, held_out

    def first_probe(self, whole: Probe) -> Probe:
        workload, size = whole.workload, self.batch_size
        workload.require_labels("task=fit")
        self._per_epoch = (len(workload.base) - self.held_out) // size
        if self._per_epoch < 1:
            raise InputError(
                f"task.held_out={self.held_out} leaves no batch of task.batch_size={size} "
                f"among {len(workload.base)} structures"
            )
        starts = range(0, self._per_epoch * size, size)
        batches = [whole.on(workload.chosen(range(start, start + size))) for start in starts]
        rng = np.random.default_rng(whole.seed)
        self._batches = [
            batches[n] for _ in range(self.epochs) for n in rng.permutation(len(starts))
        ]
        self._judges = whole.on(workload.chosen(range(len(workload.base))[-self.held_out :]))
        self.steps = len(self._batches)
        return self._batches[0]

    def checked(self, fast: nn.Module, case: Case) -> Quantities:
        """With the Hessian too, which a table that has followed the training could get wrong."""
        return super().checked(fast, case) | {"hvp": HessianVector().step(fast, case)["hvp"]}

    def expected(self, eager: nn.Module, case: Case) -> Quantities:
        return super().expected(eager, case) | {"hvp": HessianVector().step(eager, case)["hvp"]}

    def run(self, fast: nn.Module, first: Probe) -> Iterator[None]:
        self._errors: list[list[float]] = []
        self._held_out_case = labelled_case(self._judges, fast)
        return super().run(fast, first)

    def conclude(self, gate: Gate, step_seconds: float) -> dict[str, float]:
        self.curves = dict(zip(_CURVES, np.transpose(self._errors).tolist(), strict=True))
        last = {name: curve[-1] for name, curve in self.curves.items()}
        return super().conclude(gate, step_seconds) | last

    def _update(self, fast: nn.Module, optimiser: torch.optim.Optimizer, case: Case) -> None:
        share = (1 + math.cos(math.pi * len(self._errors) / self.epochs)) / 2
        optimiser.param_groups[0]["lr"] = self.learning_rate * share
        super()._update(fast, optimiser, case)
        if len(self._losses) % self._per_epoch == 0:
            with torch.no_grad():
                terms = loss_terms(fast(self._held_out_case.batch), self._held_out_case)
            self._errors.append([float(term.sqrt()) for term in terms])
