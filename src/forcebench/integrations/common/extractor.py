"""The upstream side of a checkpoint. Each extractor imports only in its package's environment."""

import pickle
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from forcebench.core.frames import Frame
from forcebench.errors import InputError
from forcebench.integrations.common.plain import Arrays, Settings

# What an array of numbers or strings unpickles through, under NumPy 2's name and the one before.
_REBUILD = np.empty(0).__reduce__()[0]
_NUMPY_ARRAYS: list[Any] = [
    *(_REBUILD, (_REBUILD, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype),
    *(type(np.dtype(code)) for code in "?ilfdU"),
]


class Extractor(Protocol):
    """A checkpoint as upstream's own model, in float64. It may have a model's `most_neighbours`."""

    family: str
    cutoff: float
    dtype: torch.dtype  # of the file
    settings: Settings
    model: nn.Module
    constants: Arrays  # what `state_dict` leaves out

    def evaluate(self, frame: Frame, training: bool) -> dict[str, Tensor]:
        """`energy` (1,), `forces` and maybe `stress` (1, 3, 3), on upstream's own neighbours."""

    def write(self, arrays: Arrays, path: Path) -> None:
        """The original file with these tensors replaced."""


class WrappedModel(NamedTuple):
    """A checkpoint of a package that none of our families stands in for."""

    model: nn.Module  # on the package's own layers, with our conventions
    calculator: Callable[[], Any]  # builds the package's own for ASE, with a `model` of its own


def require_trust(trust: bool) -> None:
    if not trust:
        raise InputError(
            "reading this format runs code from the file; if you trust it, pass trust=True "
            "(--trust to prepare-lammps, model.trust_checkpoint=true to a run)"
        )


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def read(path: Path, trust: bool) -> Any:
    """The file's contents. Without `trust`, only arrays and plain containers are unpickled."""
    script = is_torchscript(path)
    if not script:
        with suppress(pickle.UnpicklingError), torch.serialization.safe_globals(_NUMPY_ARRAYS):
            return torch.load(path, map_location="cpu", weights_only=True)
    require_trust(trust)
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
