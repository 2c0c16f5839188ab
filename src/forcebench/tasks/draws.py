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
    chosen = rng.choice(len(workload.base), size, replace=len(workload.base) <= size)
    frames = [workload.base[index] for index in chosen]
    if workload.energies is None or workload.forces is None:
        shaken = [rng.normal(frame.positions, _RATTLE) for frame in frames]
        return workload.with_base(
            [replace(frame, positions=new) for frame, new in zip(frames, shaken, strict=True)]
        )
    forces = workload.by_structure(workload.forces)
    return replace(
        workload.with_base(frames),
        energies=workload.energies[chosen],
        forces=np.concatenate([forces[index] for index in chosen]),
    )
