"""A package's own trainer: as it is under `eager`, and otherwise under `forcebench launch`."""

import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from forcebench.checkpoints.peer import run_extractor
from forcebench.core.frames import Frame
from forcebench.core.settings import require_count
from forcebench.errors import Unsupported
from forcebench.integrations import Package, checkpoint_formats
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.integrations.common.trainer import Request, Training
from forcebench.systems.workload import Workload
from forcebench.verify.comparison import Quantities

_FORCEBENCH = "import sys; from forcebench.cli import main; sys.exit(main())"


class Trainer:
    """No `Task`, since the trainer and not the harness holds the model and takes the steps."""

    def __init__(self, epochs: int = 12, batch_size: int = 10, options: Sequence[str] = ()) -> None:
        """`options` go to the end of the trainer's command."""
        require_count("task.epochs", epochs)
        require_count("task.batch_size", batch_size)
        self.epochs, self.batch_size, self.options = epochs, batch_size, list(map(str, options))

    def package(self, config: Mapping[str, Any]) -> Package:
        model = config["model"]
        package, _ = checkpoint_formats().get(model.get("family"), (None, None))
        if not (package and package.trainer and model.get("peer") == package.peer):
            raise Unsupported(f"{model['name']} has no trainer that the benchmark can run")
        if model.get("checkpoint") or config["target"]["name"] != "cpu":
            raise Unsupported("a trainer starts from its own weights, and runs on the cpu target")
        return package

    def written(self, folder: Path, config: Mapping[str, Any], workload: Workload) -> Training:
        """Its files, in a new folder."""
        package = self.package(config)
        workload.require_labels("task=trainer")
        sizes = (self.epochs, self.batch_size, config["seed"] + 1)
        request = Request(workload.to_atoms(), config["model"], config["dtype"], *sizes)
        folder.mkdir()
        training: Training = resolve_name(f"{package.trainer}:requested")(folder, request)
        return training._replace(command=training.command + self.options)


def steps(training: Training, folder: Path, strategy: str, cache: Path) -> Iterator[None]:
    """Runs the trainer, which stands still at the end of each optimiser step until the next."""
    ours, theirs = socket.socketpair()
    hook = str(Path(__file__).with_name("trainer_hook.py"))
    command = [sys.executable, hook, str(theirs.fileno()), *training.command]
    variables = trainer_variables(torch.get_num_threads(), strategy != "eager")
    if strategy != "eager":
        launch = ["launch", "--strategy", strategy]
        command = [sys.executable, "-c", _FORCEBENCH, *launch, *command]
    variables |= {"FORCEBENCH_CACHE": str(cache), "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
    with (log := folder / "output.log").open("wb") as output, theirs:
        trainer = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | variables,
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
        )
    with trainer, ours:
        try:
            while ours.recv(1):
                yield
                ours.send(b".")
            trainer.wait()
        finally:
            trainer.kill()
    printed = log.read_text(errors="replace")
    if trainer.returncode == -signal.SIGKILL:
        raise MemoryError(f"{training.command[0]} was killed")
    if trainer.returncode:
        print(printed)
        last = "".join(printed.strip().splitlines()[-1:])
        raise RuntimeError(f"{training.command[0]} ended with status {trainer.returncode}: {last}")
    if strategy != "eager":  # or the cell would time the package's own code under our name
        for line in re.findall("forcebench: (.*)", printed) or ["it replaced nothing"]:
            if not line.startswith("replaced"):
                raise Unsupported(f"launch did not serve the whole run: {line}")


def trainer_variables(threads: int, is_launched: bool) -> dict[str, str]:
    return {
        "CUDA_VISIBLE_DEVICES": "",
        "DP_INTRA_OP_PARALLELISM_THREADS": str(threads),
        "DP_INTER_OP_PARALLELISM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # or each start would compile the same sources
        **({} if is_launched else {"PYTHONPATH": os.devnull}),
    }


def final_forces(
    training: Training, folder: Path, frames: Sequence[Frame], head: str | None = None
) -> Quantities:
    """Of the model that the trainer left, as its package computes them in float64."""
    request = PlainCheckpoint(training.family, {"head": head}, frames=list(frames))
    results = run_extractor(request, training.final_model(folder), trust=True).results
    return {"forces": torch.tensor(results["forces"])}
