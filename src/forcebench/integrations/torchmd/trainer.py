"""The files and the command with which `torchmd-train` trains on frames of one molecule."""

from pathlib import Path

import numpy as np
from ase import Atoms

from forcebench.errors import Unsupported
from forcebench.integrations.common.trainer import Request, Training, require_same_atoms

_MOST_HELD_OUT = 8


def training(
    folder: Path, frames: list[Atoms], options: str, family: str = "tensornet"
) -> Training:
    require_same_atoms(frames)
    if frames[0].pbc.any():
        raise Unsupported("this trainer's files hold no periodic cell")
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
        "--derivative true --save-interval 1 --test-size 0 --num-workers 0 --ngpus 1 "
        "--log-dir logs --dataset Custom "
        + " ".join(f"--{name}-files {name}.npy" for name in files)
    )
    return Training(family, f"{command} {options}".split(), "logs/*.ckpt")


def requested(folder: Path, request: Request) -> Training:
    sizes = (
        "--cutoff-upper {cutoff} --embedding-dimension {channels} --num-layers {layers} "
        "--num-rbf {radial_functions}"
    ).format_map(request.model)
    held_out = min(max(len(request.frames) // 4, 1), _MOST_HELD_OUT)
    options = (
        f"{sizes} --precision {request.dtype.removeprefix('float')} --num-epochs {request.epochs} "
        f"--batch-size {request.batch_size} --val-size {held_out} --seed {request.seed}"
    )
    steps = -((held_out - len(request.frames)) // request.batch_size)
    written = training(folder, request.frames, options, request.model["family"])
    return written._replace(steps_per_epoch=steps)
