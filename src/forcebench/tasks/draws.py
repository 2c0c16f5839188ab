"""Seeded draws of batches from a system's structures."""

from dataclasses import replace

import numpy as np

from forcebench.gate.probe import Probe
from forcebench.systems.sizes import require_drawable
from forcebench.systems.workload import Workload

_RATTLE = 0.04  # Å


def drawn_batches(whole: Probe, count: int, size: int) -> list[Probe]:
    require_drawable(whole.workload, count, size)
    rng = np.random.default_rng(whole.seed)
    return [whole.on(_drawn(whole.workload, size, rng)) for _ in range(count)]


def _drawn(workload: Workload, size: int, rng: np.random.Generator) -> Workload:
    """With replacement where there are too few structures for batches to differ otherwise."""
    drawn = workload.chosen(rng.choice(len(workload.base), size, len(workload.base) <= size))
    if drawn.energies is not None:
        return drawn
    return drawn.with_base(
        [replace(frame, positions=rng.normal(frame.positions, _RATTLE)) for frame in drawn.base]
    )
