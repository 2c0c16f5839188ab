"""The files and the command with which `sevenn` fine-tunes SevenNet-0, by its own preset."""

# mypy: disable-error-code="import-not-found"

from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import yaml

from forcebench.errors import Unsupported
from forcebench.integrations.common.trainer import Request, Training, logged_by_epoch, write_for_ase


def requested(folder: Path, request: Request) -> Training:
    if request.model["pretrained"] != "7net-0" or request.dtype != "float32":
        raise Unsupported("the trainer's preset fine-tunes SevenNet-0, in float32")
    preset = distribution("sevenn").locate_file("sevenn/presets/fine_tune.yaml")
    settings = yaml.safe_load(preset.read_text())
    held_out = max(len(request.frames) // 10, 1)
    write_for_ase(folder / "train.extxyz", request.frames[held_out:])
    write_for_ase(folder / "valid.extxyz", request.frames[:held_out])
    settings["train"] |= {
        **dict.fromkeys(["epoch", "per_epoch"], request.epochs),
        "random_seed": request.seed,
        "is_train_stress": "REF_stress" in request.frames[0].info,
    }
    settings["data"] = {
        "batch_size": request.batch_size,
        **{f"load_{part}set_path": [f"{part}.extxyz"] for part in ("train", "valid")},
    }
    (folder / "input.yaml").write_text(yaml.safe_dump(settings))
    steps = -((held_out - len(request.frames)) // request.batch_size)
    return Training("sevennet", ["sevenn", "input.yaml"], f"checkpoint_{request.epochs}.pth", steps)


def validation_errors(folder: Path) -> dict[int, float]:
    """It logs the error of a whole vector, where the others log that of a component."""
    logged = logged_by_epoch(folder / "lc.csv", "validset_Force_RMSE", first_epoch=1)
    return {epoch: error / 3**0.5 for epoch, error in logged.items()}


def calculator(path: Path) -> Any:
    from sevenn.calculator import SevenNetCalculator

    return SevenNetCalculator(str(path), device="cpu")
