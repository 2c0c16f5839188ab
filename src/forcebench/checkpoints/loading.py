"""`forcebench.load`: any supported package's checkpoint, compared with that package."""

from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from forcebench.checkpoints.comparison import against_calculator, against_upstream, require_equal
from forcebench.checkpoints.formats import check_file
from forcebench.checkpoints.mapping import to_model
from forcebench.checkpoints.peer import is_installed, run_extractor
from forcebench.checkpoints.structures import generated
from forcebench.core.declared import cutoff_of, declared_elements
from forcebench.errors import InputError, Unavailable
from forcebench.integrations import Package
from forcebench.integrations.common.extractor import WrappedModel
from forcebench.integrations.common.plain import PlainCheckpoint


class Loaded(NamedTuple):
    model: nn.Module
    plain: PlainCheckpoint | None  # of one of our families, from which it can be built again


def load(
    path: str | Path,
    *,
    trust: bool = False,
    dtype: torch.dtype | None = None,
    head: str | None = None,
) -> nn.Module:
    """The model in a checkpoint of mace-torch, deepmd-kit, TorchMD-Net, SevenNet or NequIP.

    It is ready for `Calculator`, in `dtype` or else in the file's precision, and has given the
    package's own results on structures with all its elements. `trust` allows a format that can run
    code when it is read. `head` picks a MACE's head, a deepmd-kit branch or a SevenNet modality.
    """
    return loaded(path, trust, dtype, head).model


def loaded(path: str | Path, trust: bool, dtype: torch.dtype | None, head: str | None) -> Loaded:
    if not isinstance(path, str | Path):
        raise InputError(f"path must name a checkpoint file, not be a {type(path).__name__}")
    require_precision(dtype)
    package, form = check_file(path := Path(path).expanduser())
    if not form.families:
        model, calculator = wrapped(package, path, trust, dtype, head)
        frames = generated(declared_elements(model), cutoff_of(model))
        require_equal(path, against_calculator(model, calculator(), frames), len(frames))
        return Loaded(model, None)
    plain = run_extractor(PlainCheckpoint("", {"head": head}), path, trust)
    require_equal(path, against_upstream(plain), len(plain.frames))
    return Loaded(to_model(plain, dtype=dtype or getattr(torch, plain.settings["dtype"])), plain)


def wrapped(
    package: Package, path: Path, trust: bool, dtype: torch.dtype | None, head: str | None
) -> WrappedModel:
    """For a package whose own layers do the work, in this process."""
    if not is_installed(package):
        raise Unavailable(f"{path.name} runs on {package.name}'s own layers: install it here")
    assert package.checkpoints
    reader = import_module(package.checkpoints.reader)
    try:
        return reader.wrapped_model(path, trust, dtype, head)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except Exception as error:
        problem = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
        raise InputError(f"{path.name}: upstream failed on it: {problem}") from error


def require_precision(dtype: torch.dtype | None) -> None:
    if dtype not in (None, torch.float32, torch.float64):
        raise InputError(f"dtype must be torch.float32 or torch.float64, not {dtype!r}")
