"""mace-torch's `.model` files, which are pickled modules."""

# mypy: disable-error-code="import-not-found"

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from mace.data import get_neighborhood
from torch import Tensor, nn

from forcebench.core.frames import Frame
from forcebench.errors import InputError
from forcebench.integrations.common.extractor import assign, is_torchscript, read
from forcebench.integrations.common.options import place_of_head
from forcebench.integrations.common.plain import Arrays
from forcebench.integrations.mace.architecture import describe, wigner_blocks
from forcebench.integrations.mace.benchmark import MACEPotential


class Checkpoint:
    def __init__(self, path: Path, family: str, trust: bool, head: str | None = None) -> None:
        if is_torchscript(path):
            raise InputError("it is TorchScript, which hides the architecture: use the .model file")
        self._saved = read(path, trust)
        if not isinstance(self._saved, nn.Module):
            raise InputError("it holds no MACE architecture: use the .model file of the run")
        self.model = deepcopy(self._saved).double()
        self.settings = describe(self.model)
        self.settings["kept_heads"] = [place_of_head(self.settings["heads"], head)]
        self.family, self.cutoff = "mace", self.settings["cutoff"]
        self.dtype = next(self._saved.parameters()).dtype
        self.constants = wigner_blocks(self.model)

    def evaluate(self, frame: Frame, training: bool) -> dict[str, Tensor]:
        edges, shifts, unit_shifts, cell = get_neighborhood(
            frame.positions, self.settings["cutoff"], tuple(frame.pbc.tolist()), frame.cell.copy()
        )
        atoms = len(frame.numbers)
        arrays = {
            "positions": frame.positions,
            "node_attrs": np.equal.outer(frame.numbers, self.settings["numbers"]).astype(float),
            "edge_index": edges.astype(np.int64),
            "shifts": shifts.astype(float),
            "unit_shifts": unit_shifts.astype(float),
            "cell": cell,
            "batch": np.zeros(atoms, dtype=np.int64),
            "head": np.array(self.settings["kept_heads"]),
            "ptr": np.array([0, atoms]),
        }
        data = {name: torch.tensor(array) for name, array in arrays.items()}
        outputs = self.model(data, training=training, compute_stress=True)
        return {name: outputs[name] for name in ("energy", "forces", "stress")}

    def write(self, arrays: Arrays, path: Path) -> None:
        assign(self._saved.state_dict(), arrays)
        torch.save(self._saved, path)


def benchmark_model(path: Path, family: str, trust: bool) -> nn.Module:
    checkpoint = Checkpoint(path, family, trust)
    (head,) = checkpoint.settings["kept_heads"]
    return MACEPotential(checkpoint.model.to(torch.get_default_dtype()), head)
