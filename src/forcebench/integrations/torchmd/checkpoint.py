"""Lightning checkpoints of torchmd-net, through its own loader and its plain PyTorch path."""

# mypy: disable-error-code="import-not-found"

import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torchmdnet.models.model import load_model

from forcebench.core.frames import Frame
from forcebench.core.neighbours import neighbour_list
from forcebench.errors import InputError
from forcebench.integrations.common.extractor import assign, padded_cell, read
from forcebench.integrations.common.plain import Arrays
from forcebench.integrations.torchmd.architecture import check, describe
from forcebench.integrations.torchmd.benchmark import TorchMDPotential
from forcebench.integrations.torchmd.plain_path import put_on_plain_path

_Pairs = tuple[Tensor, Tensor, Tensor]


def _read(path: Path, family: str, trust: bool) -> dict[str, Any]:
    """What is kept of the file."""
    saved = read(path, trust)
    if not (isinstance(saved, dict) and {"hyper_parameters", "state_dict"} <= saved.keys()):
        raise InputError("it is not a torchmd-net checkpoint: it has no hyper_parameters")
    kept = {name: saved[name] for name in ("hyper_parameters", "state_dict")}
    kept["pytorch-lightning_version"] = saved.get("pytorch-lightning_version", "2.0.0")
    check(family, saved["hyper_parameters"])
    return kept


def _model(saved: dict[str, Any]) -> Any:
    """Upstream's loader unpickles without limit, so it gets only what has been read already."""
    bits = torch.finfo(torch.get_default_dtype()).bits
    with tempfile.TemporaryDirectory() as folder:
        torch.save(saved, copy := f"{folder}/copy.ckpt")
        return load_model(copy, precision=bits, derivative=False, static_shapes=False)


def benchmark_model(path: Path, family: str, trust: bool) -> nn.Module:
    return TorchMDPotential(_model(_read(path, family, trust)))


class Checkpoint:
    def __init__(self, path: Path, family: str, trust: bool, head: str | None = None) -> None:
        if head is not None:
            raise InputError(f"the model has no head {head!r}: torchmd-net's models have none")
        self._saved = _read(path, family, trust)
        self.model = _model(self._saved)
        put_on_plain_path(self.model)
        search = self.model.representation_model.distance
        search.return_vecs = True  # the graph network asks only for distances
        search.use_periodic = False  # a frame's own cell counts, not the `box_vecs` of training
        search.register_forward_hook(self._strained)
        self.settings = describe(self.model)
        self.constants: Arrays = {}
        self.family, self.cutoff = self.settings["family"], float(self.settings["cutoff_upper"])
        state = self._saved["state_dict"]
        self.dtype = next(x.dtype for name, x in state.items() if "weight" in name)

    def evaluate(self, frame: Frame, training: bool) -> dict[str, Tensor]:
        offsets, box, rotation = _wide_box(frame, self.cutoff)
        copies = len(offsets)
        edges = neighbour_list(frame, self.cutoff)[0].shape[1] + len(frame.numbers)
        self.model.representation_model.distance.max_num_pairs = 2 * edges * copies

        positions = torch.tensor(frame.positions, requires_grad=True)
        tiled = (torch.tensor(offsets)[:, None] + positions).flatten(0, 1) @ torch.tensor(rotation)
        numbers = torch.tensor(frame.numbers).repeat(copies)
        self._strain = torch.zeros(3, 3, requires_grad=True)
        total, _ = self.model(numbers, tiled, box=None if box is None else torch.tensor(box))
        energy = ((total - self.model.mean) / copies + self.model.mean).flatten()
        gradients = torch.autograd.grad(energy, [positions, self._strain], create_graph=training)
        results = {"energy": energy, "forces": -gradients[0]}
        if frame.pbc.all():
            virial = rotation @ gradients[1].detach().numpy() @ rotation.T
            results["stress"] = torch.tensor(virial / abs(np.linalg.det(frame.cell)))[None]
        return results

    def _strained(self, search: object, inputs: object, found: _Pairs) -> _Pairs:
        """Upstream has no stress, so a strain of zero is put on the pairs that its search finds."""
        edges, distances, vectors = found
        change = vectors @ (self._strain + self._strain.T) / 2
        stretch = (change * vectors).sum(1) / distances.masked_fill(distances == 0, 1)
        return edges, distances + stretch, vectors + change

    def write(self, arrays: Arrays, path: Path) -> None:
        """In today's layout. Upstream takes `check_errors` as the mark of the old one."""
        assign(self.model.state_dict(), arrays)
        hyper_parameters = deepcopy(self._saved["hyper_parameters"])
        hyper_parameters.pop("check_errors", None)
        state = {f"model.{name}": x for name, x in self.model.to(self.dtype).state_dict().items()}
        torch.save(self._saved | {"hyper_parameters": hyper_parameters, "state_dict": state}, path)


def _wide_box(
    frame: Frame, cutoff: float
) -> tuple[NDArray[np.float64], NDArray[np.float64] | None, NDArray[np.float64]]:
    """A supercell's offsets, its box, and the rotation into that box's axes.

    Upstream's search needs a reduced, lower triangular box that is two cutoffs wide.
    """
    if not frame.pbc.any():
        return np.zeros((1, 3)), None, np.eye(3)
    cell = padded_cell(frame, cutoff)
    cell[2] *= np.sign(np.linalg.det(cell))  # the same lattice, without a reflection
    rotation, upper = np.linalg.qr(cell.T)
    rotation *= np.sign(upper.diagonal())
    repeat = np.floor(2 * cutoff / np.abs(upper.diagonal())).astype(int) + 1
    box = np.tril(cell * repeat[:, None] @ rotation)
    for row, axis in ((2, 1), (2, 0), (1, 0)):
        box[row] -= np.round(box[row, axis] / box[axis, axis]) * box[axis]
    return np.indices(repeat).reshape(3, -1).T @ cell, box, rotation
