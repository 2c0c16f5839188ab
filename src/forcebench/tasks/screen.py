"""Energy and forces of batches that change, each with its own new neighbour list."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import nn

from forcebench.core.settings import require_count
from forcebench.gate import Gate
from forcebench.gate.probe import Probe
from forcebench.tasks import Loop
from forcebench.tasks.draws import drawn_batches
from forcebench.tasks.forces import Forces


class Screen(Forces, Loop):
    def __init__(self, steps: int = 30, batch_size: int = 4) -> None:
        require_count("task.steps", steps, least=2)
        require_count("task.batch_size", batch_size)
        self.steps, self.batch_size = steps, batch_size

    def first_probe(self, whole: Probe) -> Probe:
        self._batches = drawn_batches(whole, self.steps, self.batch_size)
        return self._batches[0]

    def run(self, fast: nn.Module, first: Probe) -> Iterator[None]:
        yield
        for probe in self._batches:
            self.step(fast, probe.case(fast))
            yield

    def conclude(self, gate: Gate, step_seconds: float) -> dict[str, float]:
        gate.check("last_batch", replace(self._batches[-1], rattle=1), keep=False)
        atoms = [probe.workload.atoms for probe in self._batches]
        return {
            "atoms_per_second": float(np.mean(atoms)) / step_seconds,
            "atom_counts": len(set(atoms)),
        }
