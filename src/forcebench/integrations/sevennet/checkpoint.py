"""SevenNet's `.pth` checkpoints."""

# mypy: disable-error-code="import-not-found"

import warnings
from pathlib import Path
from typing import Any

import torch
from sevenn.calculator import SevenNetCalculator
from sevenn.util import load_checkpoint

from forcebench._torch.isolation import isolated
from forcebench.errors import InputError
from forcebench.integrations.common.extractor import WrappedModel, is_torchscript, read
from forcebench.integrations.common.options import place_of_head
from forcebench.integrations.sevennet.benchmark import SevenNetPotential
from forcebench.verify.precision import default_dtype


def wrapped_model(
    path: Path, trust: bool, dtype: torch.dtype | None, head: str | None
) -> WrappedModel:
    if is_torchscript(path):
        raise InputError("it is deployed TorchScript, which hides the layers: use the checkpoint")
    read(path, trust)  # sevenn unpickles without limit, so it gets only a file that passes this
    network = _built(path)
    heads = list(network.modal_map or ["default"])
    chosen = heads[place_of_head(heads, head)]
    modal = chosen if network.modal_map else None

    def calculator() -> Any:
        with warnings.catch_warnings(action="ignore"):  # that it lacks its GPU kernels
            return SevenNetCalculator(_built(path), "model_instance", "cpu", modal)

    model = SevenNetPotential(network, modal).to(dtype or torch.float32).eval()
    return WrappedModel(model, calculator)


def _built(path: Path) -> Any:
    with default_dtype(torch.float32), isolated():  # sevenn builds in no other
        return load_checkpoint(path).build_model()
