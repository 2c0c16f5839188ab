"""Another atom count, in a batch of the same kind, so that a dynamic graph must serve it."""

from dataclasses import replace

import numpy as np

from forcebench.core.frames import Frame, supercell
from forcebench.systems.workload import Workload

_FEWEST_TO_HALVE = 24
_EXPANSION = 1.02  # so that a cell baked into a trace or a cache shows too


def resized(workload: Workload) -> Workload:
    """The same elements and periodicity, and one structure only if there was only one."""
    base = list(workload.base)
    smaller = _halved(workload)
    atoms = sum(len(frame.numbers) for frame in base)
    if atoms >= _FEWEST_TO_HALVE and sum(len(frame.numbers) for frame in smaller) < atoms:
        base = smaller
    else:
        base[0] = _doubled(base[0])
    expanded = [
        replace(frame, positions=frame.positions * _EXPANSION, cell=frame.cell * _EXPANSION)
        for frame in base
    ]
    return replace(workload.with_base(expanded), repeat=(1, 1, 1))


def _halved(workload: Workload) -> list[Frame]:
    numbers = np.concatenate([frame.numbers for frame in workload.base])
    keep = np.arange(len(numbers)) < len(numbers) // 2
    # A compiler treats sizes of 0 and 1 apart, so two of everything stay.
    for element in workload.elements:
        keep[np.flatnonzero(numbers == element)[:2]] = True
    masks = workload.by_structure(keep)
    kinds = [tuple(frame.pbc) for frame in workload.base]
    for kind in set(kinds):
        for index in [i for i, each in enumerate(kinds) if each == kind][:2]:
            masks[index][:2] = True
    return [
        replace(frame, numbers=frame.numbers[mask], positions=frame.positions[mask])
        for frame, mask in zip(workload.base, masks, strict=True)
        if mask.any()
    ]


def _doubled(frame: Frame) -> Frame:
    if frame.pbc.any():
        return supercell(frame, (1 + np.eye(3, dtype=int)[frame.pbc.argmax()]).tolist())
    beside = frame.positions + np.array([np.ptp(frame.positions[:, 0]) + 2.0, 0.3, 0.2])
    positions = np.concatenate([frame.positions, beside])
    return replace(frame, numbers=np.tile(frame.numbers, 2), positions=positions)
