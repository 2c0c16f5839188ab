"""A package's own trainer: as it is under `eager`, and otherwise under `forcebench launch`."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from pkgutil import resolve_name
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

import torch

from forcebench.core.settings import require_count
from forcebench.errors import Unsupported
from forcebench.integrations import PACKAGES, Package
from forcebench.integrations.common.trainer import Request, Training
from forcebench.systems.workload import Workload
from forcebench.verify.comparison import Quantities

if TYPE_CHECKING:
    from ase import Atoms


class Trainer:
    """No `Task`, since the trainer and not the harness holds the model and takes the steps."""

    def __init__(self, epochs: int = 12, batch_size: int = 10, options: Sequence[str] = ()) -> None:
        """`options` go to the end of the trainer's command."""
        require_count("task.epochs", epochs)
        require_count("task.batch_size", batch_size)
        self.epochs, self.batch_size, self.options = epochs, batch_size, list(map(str, options))

    def package(self, config: Mapping[str, Any]) -> Package:
        model = config["model"]
        folder = model["_target_"].removeprefix("forcebench.integrations.").partition(".")[0]
        package = PACKAGES.get(folder)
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


class Run:
    """One run of a trainer, in a fresh copy of its `files`. Only its last `folder` is kept.

    If it is `nudged`, the last binary digit of its weights changes once, after the first step.
    """

    def __init__(
        self, training: Training, files: Path, strategy: str, nudged: bool = False
    ) -> None:
        self._training, self._strategy, self._nudged = training, strategy, nudged
        self.folder, self.peak_bytes = files.with_name("run"), 0
        self.spans: list[float] = []  # up to each step's end, and then up to the exit
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(files, self.folder)
        self.steps = self._steps()

    @property
    def printed(self) -> str:
        return (self.folder / "output.log").read_text(errors="replace")

    @property
    def has_built(self) -> bool:
        return "forcebench: building" in self.printed

    def finish(self) -> Self:
        deque(self.steps, maxlen=0)
        return self

    def _steps(self) -> Generator[int, None, None]:
        """After each optimiser step, how many came before it. The trainer waits meanwhile."""
        ours, theirs = socket.socketpair()
        hook = str(Path(__file__).with_name("trainer_hook.py"))
        command = [sys.executable, hook, str(theirs.fileno()), *self._training.command]
        if is_launched := self._strategy != "eager":
            # Strict, or the cell would time the package's own code under our name.
            launch = ["launch", "--strict", "--strategy", self._strategy]
            command = [sys.executable, "-m", "forcebench.cli", *launch, *command]
        start = perf_counter()
        with (self.folder / "output.log").open("wb") as output, theirs:
            trainer = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | trainer_variables(torch.get_num_threads(), is_launched),
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )
        with trainer, ours:
            try:
                while ours.recv(1):
                    self.spans.append(perf_counter() - start)
                    yield len(self.spans) - 1
                    start = perf_counter()
                    ours.send(b"~" if self._nudged and len(self.spans) == 1 else b".")
                _, status, usage = os.wait4(trainer.pid, 0)
                self.spans.append(perf_counter() - start)
            finally:
                trainer.kill()
        self.peak_bytes = 1024 * usage.ru_maxrss
        self._require_success(os.waitstatus_to_exitcode(status))

    def _require_success(self, status: int) -> None:
        name, printed = self._training.command[0], self.printed
        if status == -signal.SIGKILL:
            raise MemoryError(f"{name} was killed")
        if fallback := re.search("would run as before, which strict forbids: (?!{)(.*)", printed):
            raise Unsupported(f"launch did not serve the whole run: {fallback[1]}")
        if status:
            print(printed)
            last = "".join(printed.strip().splitlines()[-1:])
            raise RuntimeError(f"{name} ended with status {status}: {last}")
        if self._strategy != "eager" and "forcebench: replaced" not in printed:
            raise Unsupported("launch replaced nothing")


def trainer_variables(threads: int, is_launched: bool) -> dict[str, str]:
    return {
        "CUDA_VISIBLE_DEVICES": "",
        "DP_INTRA_OP_PARALLELISM_THREADS": str(threads),
        "DP_INTER_OP_PARALLELISM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # or each start would compile the same sources
        **({} if is_launched else {"PYTHONPATH": os.devnull}),
    }


def validation_errors(package: Package, folder: Path) -> dict[int, float]:
    """The force RMSE on the frames that a trainer held out, from its log, by the epochs done."""
    return resolve_name(f"{package.trainer}:validation_errors")(folder)


def final_forces(package: Package, path: Path, frames: Sequence["Atoms"]) -> Quantities:
    """Of the model that a trainer left, by its package's own calculator."""
    with chdir(path.parent):  # whose files a checkpoint may name
        calculator = resolve_name(f"{package.trainer}:calculator")(path)
    for atoms in frames:
        atoms.info.setdefault("charge", 0)  # TorchMD-Net's insists
    return {"forces": torch.cat([torch.tensor(calculator.get_forces(x)).double() for x in frames])}
