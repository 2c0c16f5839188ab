"""Trains one MACE to convergence under `eager` and under `tabulated`: `make bench-convergence`.

Each run leaves a record in the folder that is given, and one that is there is not run again.
"""

import json
import sys
from copy import deepcopy
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms
from rich.progress import track
from torch import Tensor, nn

from forcebench import Batch, prepare
from forcebench.models.mace import MACE
from forcebench.runner.provenance import revision
from forcebench.verify.comparison import FORCE_LOSS, Quantities
from forcebench.verify.driver import verify
from peers.launches.trainings import alloys

SIZES: dict[str, Any] = {"cutoff": 4.0, "channels": 16, "max_l": 2, "correlation": 2}
SIZES |= {"radial_hidden": (32, 32), "neighbours": 18.0}
STRATEGIES, SEEDS = ("eager", "tabulated"), range(3)
EPOCHS, TRAINING_CELLS, HELD_OUT_CELLS, BATCH_SIZE, LEARNING_RATE = 60, 96, 32, 4, 0.02

Labelled = tuple[Batch, Tensor, Tensor]


def labelled(frames: list[Atoms], model: nn.Module) -> Labelled:
    energies = torch.tensor([atoms.info["REF_energy"] for atoms in frames]).float()
    forces = torch.tensor(np.concatenate([atoms.arrays["REF_forces"] for atoms in frames])).float()
    return Batch.from_atoms(frames, SIZES["cutoff"]).indexed(model), energies, forces


def squared_errors(fast: nn.Module, batch: Batch, energies: Tensor, forces: Tensor) -> list[Tensor]:
    """Of the energy per atom, and of the forces."""
    outputs = fast(batch.to(energies.dtype))
    per_atom = (outputs["energy"] - energies) / batch.structure.bincount()
    return [per_atom.square().mean(), (outputs["forces"] - forces).square().mean()]


def final_errors(model: nn.Module, strategy: str, batch: Batch) -> dict[str, Any]:
    """On the trained weights, against float64 eager, with the gate's limits."""
    direction = torch.randn(batch.positions.shape)

    def quantities(name: str, dtype: torch.dtype) -> Quantities:
        copy, given = deepcopy(model).to(dtype), Batch.to(batch, dtype)
        positions = given.positions.clone().requires_grad_()
        outputs = prepare(copy, name)(given.moved(positions))
        (outputs["forces"] * direction).sum().backward()
        gradients = {f"{FORCE_LOSS}/{key}": x.grad for key, x in copy.named_parameters()}
        found = outputs | gradients | {"hvp": positions.grad}
        return {key: x.detach().double() for key, x in found.items() if x is not None}

    verdict = verify(
        strategy,
        lambda _, trial: quantities(strategy, trial.dtype),
        lambda _, trial: quantities("eager", trial.dtype),
        [batch],
        torch.float32,
    )
    return {"errors": verdict.errors, "tolerances": verdict.tolerances}


def run(strategy: str, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    model = MACE([28, 29, 79], **SIZES)
    frames = alloys(TRAINING_CELLS + HELD_OUT_CELLS, [(2, 1, 1)])
    starts = range(0, TRAINING_CELLS, BATCH_SIZE)
    batches = [labelled(frames[start : start + BATCH_SIZE], model) for start in starts]
    held_out, fast = labelled(frames[TRAINING_CELLS:], model), prepare(model, strategy)
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE, foreach=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    curves: dict[str, list[float]] = {
        "energy_rmse_ev_per_atom": [],
        "force_rmse_ev_per_angstrom": [],
    }
    for _ in track(range(EPOCHS), f"{strategy}, seed {seed}"):
        for place in torch.randperm(len(batches)).tolist():
            optimiser.zero_grad()
            of_energy, of_forces = squared_errors(fast, *batches[place])
            (of_energy + of_forces).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
        schedule.step()
        with torch.no_grad():
            for curve, error in zip(curves.values(), squared_errors(fast, *held_out), strict=True):
                curve.append(float(error.sqrt()))
    commit, modified = revision()
    named = {"strategy": strategy, "seed": seed, "commit": commit, "modified": modified}
    return (
        named | {"torch": torch.__version__} | curves | final_errors(model, strategy, held_out[0])
    )


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for seed, strategy in product(SEEDS, STRATEGIES):
        if not (path := folder / f"{strategy}-{seed}.json").exists():
            path.write_text(json.dumps(run(strategy, seed)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
