"""A command in a package's environment, and the forces of the model that it leaves."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from ase import Atoms

from forcebench.checkpoints.peer import run_extractor
from forcebench.core.frames import frames_of
from forcebench.core.installation import environment_for, peer_python
from forcebench.integrations import checkpoint_formats
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.verify.comparison import relative_errors
from forcebench.verify.verdict import Inconclusive, doubt_about

from .trainings import Training


def run(
    family: str,
    command: Sequence[str],
    folder: Path,
    launched: bool,
    threads: int = 1,
    variables: Mapping[str, str] | None = None,
) -> str:
    """What it printed. Unless it is `launched`, it cannot import forcebench.

    `family` may be the name of an environment instead.
    """
    formats = checkpoint_formats()
    python = peer_python(formats[family][0].peer if family in formats else family)
    environment = environment_for(str(python), threads, folder) | dict(variables or {})
    environment |= {"DP_INTRA_OP_PARALLELISM_THREADS": str(threads), "CUDA_VISIBLE_DEVICES": ""}
    environment["DP_INTER_OP_PARALLELISM_THREADS"] = "1"
    if launched:
        command = [str(Path(sys.executable).with_name("forcebench")), "launch", *command]
    else:
        environment["PYTHONPATH"] = os.devnull
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with {done.returncode}:\n{done.stdout}")
    return done.stdout


def final_model(training: Training, folder: Path) -> Path:
    return max(folder.glob(training.model))


def force_difference(
    training: Training, plain: Path, launched: Path, frames: list[Atoms], head: str | None = None
) -> float:
    """Relative, between the final models of two folders, as the package has them in float64."""
    request = PlainCheckpoint(training.family, {"head": head}, frames=frames_of(frames))
    expected, found = (
        {"forces": torch.tensor(run_extractor(request, path, trust=True).results["forces"])}
        for path in (final_model(training, plain), final_model(training, launched))
    )
    if doubt := doubt_about(expected, ["forces"]):
        raise Inconclusive(doubt)
    return relative_errors(found, expected, torch.float64)["forces"]
