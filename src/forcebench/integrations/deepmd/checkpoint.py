"""deepmd-kit's PyTorch checkpoints (`.pt`) and frozen models (`.pth`)."""

# mypy: disable-error-code="import-not-found"

import json
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from deepmd.pt.model.model import get_model
from deepmd.utils.econf_embd import type_map as symbols
from torch import Tensor, nn

from forcebench.core.frames import Frame
from forcebench.errors import InputError
from forcebench.integrations.common.extractor import assign, padded_cell, read
from forcebench.integrations.common.options import place_of_head
from forcebench.integrations.common.plain import Arrays, Settings
from forcebench.integrations.deepmd.architecture import check, describe, family_of
from forcebench.integrations.deepmd.benchmark import SavedDeepPot


class Checkpoint:
    def __init__(self, path: Path, family: str, trust: bool, head: str | None = None) -> None:
        saved = read(path, trust)
        if hasattr(saved, "model_def_script"):
            (_, given), state = (
                _branch(json.loads(saved.model_def_script), head),
                saved.state_dict(),
            )
        else:
            saved = saved.get("model", saved) if isinstance(saved, dict) else {}
            if not isinstance(saved, dict) or "_extra_state" not in saved:
                raise InputError("it is not a deepmd-kit checkpoint: it has no model_params")
            name, given = _branch(deepcopy(saved["_extra_state"]["model_params"]), head)
            prefix = f"model.{name}."
            state = {k.removeprefix(prefix): x for k, x in saved.items() if k.startswith(prefix)}
        self._saved, self._state = saved, state
        self.family = family_of(given)
        if family == "deepmd" != self.family:
            raise InputError(f"it holds a DPA-3, so its model is dpa3 and not {family}")
        check(given)
        if any("compress_data" in name and x.numel() for name, x in state.items()):
            raise InputError(
                "it is compressed, which is not implemented: use the uncompressed file"
            )
        if unknown := [name for name in given["type_map"] if name not in symbols]:
            raise InputError(f"its type_map has {unknown}, which are not chemical symbols")

        for section in ("descriptor", "fitting_net"):
            given[section]["precision"] = "float64"
        self.model = get_model(given)
        # An older release's file lacks some buffers, which keep their defaults as upstream's do.
        self.model.load_state_dict(dict(self.model.named_buffers(remove_duplicate=False)) | state)
        numbers = [symbols.index(name) + 1 for name in given["type_map"]]
        self.settings: Settings = describe(self.model, given) | {"numbers": numbers}
        self.constants: Arrays = {}
        self.cutoff = self.model.get_rcut()
        if self.family == "deepmd":
            self.most_neighbours = dict(zip(numbers, self.model.get_sel(), strict=True))
        self.dtype = next(x.dtype for name, x in state.items() if name.endswith(".matrix"))

    def evaluate(self, frame: Frame, training: bool) -> dict[str, Tensor]:
        types = np.array([self.settings["numbers"].index(number) for number in frame.numbers])
        cell = padded_cell(frame, self.model.get_rcut()) if frame.pbc.any() else None
        outputs = self.model.train(training)(
            torch.tensor(frame.positions)[None],
            torch.tensor(types)[None],
            None if cell is None else torch.tensor(cell)[None],
        )
        results = {"energy": outputs["energy"][0], "forces": outputs["force"][0]}
        if cell is not None:
            results["stress"] = -outputs["virial"].view(1, 3, 3) / abs(np.linalg.det(cell))
        return results

    def write(self, arrays: Arrays, path: Path) -> None:
        assign(self._state, arrays)
        if isinstance(self._saved, dict):
            torch.save({"model": self._saved}, path)
        else:
            torch.jit.save(self._saved, path)


def _branch(model: Settings, head: str | None) -> tuple[str, Settings]:
    """Its name and settings. Upstream calls the only branch of a single-task model `Default`."""
    branches = model.get("model_dict", {"Default": model})
    names = {
        alias: name
        for name, branch in branches.items()
        for alias in (name, *branch.get("model_branch_alias", []))
    }
    name = list(names.values())[place_of_head(list(names), head)]
    return name, branches[name]


def benchmark_model(path: Path, family: str, trust: bool) -> nn.Module:
    saved = Checkpoint(path, family, trust)
    return SavedDeepPot(
        saved.settings["numbers"], saved.settings["model"], saved.model.state_dict()
    )
