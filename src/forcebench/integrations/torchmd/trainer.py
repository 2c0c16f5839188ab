"""The files and the command with which `torchmd-train` trains on frames of one system."""

# mypy: disable-error-code="import-not-found"

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms

from forcebench.errors import Unsupported
from forcebench.integrations.common.trainer import (
    Request,
    Training,
    logged_by_epoch,
    require_same_atoms,
)


def training(
    folder: Path, frames: list[Atoms], options: str, family: str = "tensornet"
) -> Training:
    require_same_atoms(frames)
    if frames[0].pbc.any():
        if any(not atoms.pbc.all() or (atoms.cell != frames[0].cell).any() for atoms in frames):
            raise Unsupported("this trainer takes one cell for all frames, periodic on every axis")
        options += " --box-vecs " + json.dumps(frames[0].cell.tolist(), separators=(",", ":"))
    files = {
        "coord": np.array([atoms.positions for atoms in frames], dtype=np.float32),
        "embed": frames[0].numbers,
        "energy": np.array([[atoms.info["REF_energy"]] for atoms in frames], dtype=np.float32),
        "force": np.array([atoms.arrays["REF_forces"] for atoms in frames], dtype=np.float32),
    }
    for name, values in files.items():
        np.save(folder / name, values)
    (folder / "logs").mkdir(exist_ok=True)
    command = (
        f"torchmd-train --model {'graph-network' if family == 'schnet' else family} "
        "--derivative true --save-interval 1 --ngpus 1 --log-dir logs --dataset Custom "
        + " ".join(f"--{name}-files {name}.npy" for name in files)
    )
    return Training(family, f"{command} {options}".split(), "logs/*.ckpt")


def requested(folder: Path, request: Request) -> Training:
    sizes = (
        "--cutoff-upper {cutoff} --embedding-dimension {channels} --num-layers {layers} "
        "--num-rbf {radial_functions}"
    ).format_map(request.model)
    # Its default shares, of at least one frame.
    validated, tested = (max(round(share * len(request.frames)), 1) for share in (0.05, 0.1))
    options = (
        f"{sizes} --precision {request.dtype.removeprefix('float')} --num-epochs {request.epochs} "
        f"--batch-size {request.batch_size} --seed {request.seed} "
        f"--val-size {validated} --test-size {tested}"
    )
    steps = -((validated + tested - len(request.frames)) // request.batch_size)
    # It fits no offset, and would spend the whole run on learning one.
    frames = [atoms.copy() for atoms in request.frames]
    offset = np.mean([atoms.info["REF_energy"] for atoms in frames])
    for atoms in frames:
        atoms.info["REF_energy"] -= offset
    written = training(folder, frames, options, request.model["family"])
    return written._replace(steps_per_epoch=steps)


def validation_errors(folder: Path) -> dict[int, float]:
    squares = logged_by_epoch(folder / "logs/metrics.csv", "val_neg_dy_mse_loss")
    return {epoch: square**0.5 for epoch, square in squares.items()}


def calculator(path: Path) -> Any:
    from torchmdnet.calculators import TMDNETCalculator

    return TMDNETCalculator(str(path), dtype=torch.get_default_dtype())
