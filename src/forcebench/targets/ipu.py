"""A Graphcore IPU, through PopTorch in an interpreter of its own. Not run on hardware."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from forcebench.errors import Unavailable, Unsupported
from forcebench.exporting.formats import Runner, source
from forcebench.strategies import Strategy
from forcebench.targets import UNOBSERVED, Subject, Usage, ipu_host
from forcebench.targets.exported import ExportTarget
from forcebench.tasks import Task

PYTHON = "FORCEBENCH_POPTORCH_PYTHON"


class Ipu(ExportTarget):
    form = source
    matmul_size = None

    def __init__(self, neighbours: int | None = None) -> None:
        super().__init__(static=True, neighbours=neighbours)

    @classmethod
    def require(cls) -> None:
        _description()

    def deploy(self, strategy: Strategy, task: Task) -> Subject:
        if torch.get_default_dtype() != torch.float32:
            raise Unsupported("an IPU has no float64")
        return super().deploy(strategy, task)

    def load(self, path: Path) -> Runner:
        """The host ends when its input does, at the latest with this process."""
        pipe = subprocess.PIPE
        host = subprocess.Popen([*_command(), str(path)], stdin=pipe, stdout=pipe)

        def run(inputs: dict[str, Tensor]) -> list[Tensor]:
            assert host.stdin and host.stdout
            ipu_host.send(host.stdin, [tensor.numpy() for tensor in inputs.values()])
            outputs = ipu_host.receive(host.stdout)
            if outputs is None:
                raise RuntimeError(f"PopTorch ended with status {host.wait()}; see the log")
            return [torch.from_numpy(array) for array in outputs]

        return run

    def observe(self, *work: Callable[[], object]) -> Usage:
        return UNOBSERVED

    def hardware(self) -> dict[str, Any]:
        return super().hardware() | {"ipu": _description()}


def _command() -> list[str]:
    python = os.environ.get(PYTHON, sys.executable)
    if not shutil.which(python):
        raise Unavailable(f"{PYTHON} names no interpreter with PopTorch")
    # As text: a script's folder would come first on its path, with our `onnxruntime.py` in it.
    return [python, "-c", Path(ipu_host.__file__).read_text()]


def _description() -> str:
    asked = subprocess.run(_command(), capture_output=True, text=True)
    if asked.returncode:
        cause = (asked.stderr.strip().splitlines() or ["it printed nothing"])[-1]
        raise Unavailable(f"PopTorch cannot run ({cause}); name its interpreter in {PYTHON}")
    return asked.stdout.strip()
