"""The files and the command with which `mace_run_train` trains on labelled frames."""

# mypy: disable-error-code="import-not-found"

import json
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.io import write

from forcebench.integrations.common.trainer import Request, Training


def training(folder: Path, frames: list[Atoms], options: str) -> Training:
    write(folder / "train.xyz", frames)
    command = "mace_run_train --name mace --train_file train.xyz --device cpu --seed 1"
    return Training("mace", f"{command} {options}".split(), "mace.model")


def requested(folder: Path, request: Request) -> Training:
    sizes = (
        "--r_max {cutoff} --num_channels {channels} --max_L {hidden_l} --max_ell {max_l} "
        "--correlation {correlation} --num_interactions {layers} "
        "--num_radial_basis {radial_functions}"
    ).format_map(request.model)
    hidden = ",".join(map(str, request.model["radial_hidden"]))
    options = (
        f"{sizes} --radial_MLP [{hidden}] --E0s average --default_dtype {request.dtype} "
        f"--max_num_epochs {request.epochs} --batch_size {request.batch_size} --seed {request.seed}"
    )
    # It keeps a tenth for validation, and drops the last batch unless that is full.
    trained_on = len(request.frames) - max(len(request.frames) // 10, 1)
    steps = trained_on // request.batch_size
    return training(folder, request.frames, options)._replace(steps_per_epoch=steps)


def validation_errors(folder: Path) -> dict[int, float]:
    (log,) = folder.glob("results/*_train.txt")
    rows = [row for row in map(json.loads, log.read_text().splitlines()) if row["mode"] == "eval"]
    return {row["epoch"] + 1: row["rmse_f"] for row in rows if row["epoch"] is not None}


def calculator(path: Path) -> Any:
    from mace.calculators import MACECalculator

    return MACECalculator(str(path), device="cpu", default_dtype="float64")
