"""The study's weights: each package's own trainer, under `forcebench launch`, on a DFT set.

Models that are there are kept, so it resumes.
"""

import argparse
import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from forcebench.core.settings import instantiate
from forcebench.errors import InputError, Unavailable
from forcebench.runner.cells import plan
from forcebench.runner.interpreters import find_python, worker_environment
from forcebench.runner.suites import Settings
from forcebench.systems import build_workload
from forcebench.tasks.trainer import trainer_variables

# Its defaults, a small rate and a loss that is half energy, learn forces slowly.
_TORCHMD = "--lr 1e-3 --y-weight 0.01 --num-workers 0 --gradient-clipping 10"
_WATER = "deepmd_water_dft/data_1"


def _training(family: str, data: str, epochs: int, batch_size: int, options: str = "") -> Settings:
    return {
        "model": f"upstream_{family}",
        "task": "trainer",
        "task.epochs": epochs,
        "task.batch_size": batch_size,
        "task.options": options.split(),
        "system": "file",
        "system.path": "${oc.env:FORCEBENCH_STRUCTURES,structures}/" + data,
    }


TRAININGS = {
    "mace.model": _training("mace", "mlearn_si/train.extxyz", 8, 2, "--ema --amsgrad"),
    "tensornet.ckpt": _training("tensornet", "acac/train_300K.xyz", 16, 4, _TORCHMD),
    "schnet.ckpt": _training("schnet", _WATER, 8, 1, f"{_TORCHMD} --max-num-neighbors 96"),
    "deepmd.pt": _training("deepmd", _WATER, 12, 1),
}


def train(path: Path, settings: Settings) -> None:
    (cell,) = plan([settings])
    config = cell.config
    python, workload = find_python(config), build_workload(config["system"], config["seed"])
    with TemporaryDirectory() as scratch:
        training = instantiate(config["task"]).written(Path(scratch, "run"), config, workload)
        variables = worker_environment(python, config, Path(scratch))
        variables |= trainer_variables(config["threads"], is_launched=True)
        variables["PATH"] = os.pathsep.join([str(Path(python).parent), variables["PATH"]])
        command = [python, "-m", "forcebench.cli", "launch", "--strict", *training.command]
        subprocess.run(command, cwd=Path(scratch, "run"), env=variables, check=True)
        partial = path.with_suffix(".partial")
        shutil.copy(training.final_model(Path(scratch, "run")), partial)
        partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    try:
        for name, training in TRAININGS.items():
            if not (out / name).exists():
                print(f"Training {out / name}", flush=True)
                train(out / name, training)
    except (InputError, Unavailable, subprocess.CalledProcessError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
