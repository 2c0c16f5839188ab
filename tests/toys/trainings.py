"""Labelled frames, a command in a package's environment, and the model that it leaves."""

import subprocess
import sys
from pathlib import Path

import torch

from forcebench.checkpoints.peer import run_extractor
from forcebench.core.frames import frames_of
from forcebench.core.installation import environment_for, peer_python
from forcebench.integrations import checkpoint_formats
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.integrations.common.trainer import Training
from forcebench.integrations.deepmd.trainer import training as deepmd  # noqa: F401
from forcebench.integrations.mace.trainer import training as mace  # noqa: F401
from forcebench.integrations.torchmd.trainer import training as torchmd  # noqa: F401
from forcebench.systems import labelled
from forcebench.tasks.trainer import trainer_variables
from forcebench.verify.comparison import relative_errors
from forcebench.verify.verdict import doubt_about

final_model = Training.final_model


def alloys(count, cells, seed=0):
    return labelled.alloys(count, cells, seed=seed).to_atoms()


def molecules(count, name):
    return labelled.conformers(count, name).to_atoms()


def waters(count, atoms):
    return labelled.labelled_water(atoms, count).to_atoms()


def run(family, command, folder, launched, threads=1, variables=()):
    """What it printed. Unless it is `launched`, it cannot import forcebench.

    `family` may be the name of an environment instead.
    """
    formats = checkpoint_formats()
    python = peer_python(formats[family][0].peer if family in formats else family)
    environment = environment_for(str(python), threads, folder) | dict(variables)
    if launched:
        command = [str(Path(sys.executable).with_name("forcebench")), "launch", *command]
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment | trainer_variables(threads, launched),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with {done.returncode}:\n{done.stdout}")
    return done.stdout


def force_difference(training, plain, launched, frames, head=None):
    """Relative, between the final models of two folders."""
    request = PlainCheckpoint(training.family, {"head": head}, frames=list(frames_of(frames)))
    read = (run_extractor(request, training.final_model(x), trust=True) for x in (plain, launched))
    expected, found = ({"forces": torch.tensor(each.results["forces"])} for each in read)
    assert not doubt_about(expected, ["forces"])
    return relative_errors(found, expected, torch.float64)["forces"]
