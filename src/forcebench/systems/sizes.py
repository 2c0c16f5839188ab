"""A workload held to the limits, as a task would batch it and a model would list it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from forcebench.core import limits
from forcebench.systems.workload import Workload

Settings = Mapping[str, Any]


def require_drawable(workload: Workload, steps: int, batch_size: int) -> None:
    atoms = batch_size * workload.atoms // len(workload.base)
    limits.require_few_atoms(atoms, f"a batch of task.batch_size={batch_size}")
    run = f"a run of task.steps={steps} batches"
    limits.require_few_atoms(steps * atoms, run, limits.MOST_DRAWN_ATOMS)


def require_within_limits(workload: Workload, model: Settings, task: Settings) -> None:
    """`model` and `task` are their configs, and what one of them leaves out is not checked."""
    what, structures = workload.name, len(workload.base)
    if batch_size := task.get("batch_size"):
        require_drawable(workload, task.get("steps", 1), batch_size)
        what, structures = f"a batch of task.batch_size={batch_size} from {what}", batch_size
    share = structures / len(workload.base)
    if cutoff := model.get("cutoff"):
        skin = task.get("skin", 0)
        listed = f"with task.skin={skin:g} included, {what}" if skin else what
        limits.require_listable(workload.base, cutoff + skin, listed, workload.copies * share)
    if spacing := model.get("mesh_spacing"):
        sizes = [len(frame.numbers) for frame in workload.base if not frame.pbc.any()]
        limits.require_few_molecular_pairs(share * sum(n * (n - 1) / 2 for n in sizes), what)
        if cells := [frame.cell for frame in workload.base if frame.pbc.all()]:
            longest = np.linalg.norm(cells, axis=2).max(0) * workload.repeat
            limits.require_small_mesh(longest, spacing, structures, what)
