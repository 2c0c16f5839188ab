"""The upstream side of a checkpoint. Each extractor imports only in its package's environment."""

import pickle
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from forcebench.core.frames import Frame
from forcebench.errors import InputError
from forcebench.integrations.common.plain import Arrays, Settings


class Extractor(Protocol):
    """A checkpoint as upstream's own model, in float64."""

    settings: Settings
    model: nn.Module
    constants: Arrays  # what `state_dict` leaves out

    def evaluate(self, frame: Frame, training: bool) -> dict[str, Tensor]:
        """`energy` (1,), `forces` and maybe `stress` (1, 3, 3), on upstream's own neighbours."""

    def write(self, arrays: Arrays, path: Path) -> None:
        """The original file with these tensors replaced."""


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def read(path: Path, trust: bool) -> Any:
    """The file's contents. Without `trust`, only tensors and plain containers are unpickled."""
    script = is_torchscript(path)
    if not script:
        with suppress(pickle.UnpicklingError):
            return torch.load(path, map_location="cpu", weights_only=True)
    if not trust:
        raise InputError(
            "reading this format runs code from the file; if you trust it, set "
            "model.trust_checkpoint=true (in Python, trust=True)"
        )
    if script:
        return torch.jit.load(path, map_location="cpu")
    try:
        # e3nn 0.4 unpickles its TorchScript onto the device that it was saved from.
        with patch("torch.jit.load", partial(torch.jit.load, map_location="cpu")):
            return torch.load(path, map_location="cpu", weights_only=False)
    except ImportError as error:
        raise InputError(f"it needs the package {error.name}, which is not supported") from None


@torch.no_grad()
def assign(state: dict[str, Tensor], arrays: Arrays, prefix: str = "") -> None:
    """In place, so that each tensor keeps the precision it has in the file."""
    for name, array in arrays.items():
        state[prefix + name].copy_(torch.tensor(array))


def padded_cell(frame: Frame, cutoff: float) -> NDArray[np.float64]:
    """For packages that know no slabs or wires: a gap in each direction that is not periodic."""
    cell = frame.cell.copy()
    normals = np.linalg.svd(frame.cell[frame.pbc])[2][frame.pbc.sum() :]
    widths = np.ptp(frame.positions @ normals.T, axis=0) + 2 * cutoff + 1
    cell[~frame.pbc] = normals * widths[:, None]
    return cell
