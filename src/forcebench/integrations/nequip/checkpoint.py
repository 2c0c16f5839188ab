"""NequIP's `.ckpt` checkpoints and `.nequip.zip` packages."""

# mypy: disable-error-code="import-not-found"

import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers
from nequip.integrations.ase import NequIPCalculator
from nequip.integrations.utils import basic_transforms
from nequip.model.saved_models.load_utils import load_saved_model
from nequip.utils.global_state import set_global_state

from forcebench.errors import InputError
from forcebench.integrations.common.extractor import WrappedModel, is_torchscript, require_trust
from forcebench.integrations.common.options import place_of_head
from forcebench.integrations.nequip.benchmark import NequIPPotential
from forcebench.verify.precision import default_dtype

# It keeps these in float64 under a model of any precision.
_WIDE = ("EdgeLengthNormalizer", "BesselEdgeLengthEncoding", "PerTypeScaleShift")


def wrapped_model(
    path: Path, trust: bool, dtype: torch.dtype | None, head: str | None
) -> WrappedModel:
    if is_torchscript(path):
        raise InputError("it is compiled, which hides the layers: use the .ckpt or .nequip.zip")
    require_trust(trust)  # a checkpoint names the functions that build its model
    network = _built(path, head)
    types, cutoff = network.type_names, float(network.metadata["r_max"])
    if unknown := [name for name in types if name not in atomic_numbers]:
        raise InputError(f"its type_names have {unknown}, which are not chemical symbols")
    transforms = basic_transforms(network.metadata, cutoff, types, {name: name for name in types})
    if dtype not in (None, network.model_dtype):
        _convert(network, dtype)
    model = NequIPPotential(network, [atomic_numbers[name] for name in types], cutoff).eval()
    return WrappedModel(
        model, lambda: _Calculator(_built(path, head), "cpu", transforms=transforms)
    )


def _built(path: Path, head: str | None) -> Any:
    with _global_state():
        models = load_saved_model(path.absolute(), model_key=None)
    return list(models.values())[place_of_head(list(models), head)].eval()


class _Calculator(NequIPCalculator):  # type: ignore[misc]
    def calculate(self, *arguments: Any) -> None:
        with default_dtype(torch.float64):  # to which it rounds the positions
            super().calculate(*arguments)


@contextmanager
def _global_state() -> Iterator[None]:
    """NequIP needs its own, and seeds every generator. The user's are put back."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]), default_dtype(torch.float64):
            set_global_state()
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _convert(network: Any, dtype: torch.dtype | None) -> None:
    """Its modules remember the precision that they were built in."""
    for module in network.modules():
        for name in {"model_dtype", "_output_dtype"} & vars(module).keys():
            setattr(module, name, dtype)
        if type(module).__name__ not in _WIDE:
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                tensor.data = tensor.to(dtype) if tensor.is_floating_point() else tensor
