"""Importing a checkpoint, checked against upstream, and writing trained weights back."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import torch
from torch import nn

from forcebench.checkpoints.comparison import against_upstream, require_equal
from forcebench.checkpoints.loading import require_precision
from forcebench.checkpoints.mapping import to_model, updated_arrays, weight_map
from forcebench.checkpoints.peer import Python, run_extractor
from forcebench.core.frames import Frame, Structures, frames_of
from forcebench.errors import InputError
from forcebench.integrations import checkpoint_format, checkpoint_formats
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.verify.probes import RATTLE, noise

_WORKLOAD_FRAMES = 8


def import_checkpoint(
    path: str | Path,
    family: str,
    frames: Structures,
    *,
    trust: bool = False,
    elements: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
    head: str | None = None,
    python: Python = None,
) -> nn.Module:
    """Our model with the checkpoint's architecture and weights, in `dtype` or the default one.

    It must equal upstream on `frames` in float64. `trust` allows a format that can run code when
    it is read. `elements` keeps only those atomic numbers, which makes a smaller model. `head`
    picks one of a MACE's heads, or a branch of a multi-task deepmd-kit model. `python` has the
    package, where this interpreter does not.
    """
    require_precision(dtype)
    checkpoint_format(family)
    request = PlainCheckpoint(family, {"head": head}, frames=frames_of(frames))
    checkpoint = _checked(request, Path(path), trust, elements, python)
    return to_model(checkpoint, elements, dtype)


def export_checkpoint(
    model: nn.Module,
    original: str | Path,
    path: str | Path,
    *,
    trust: bool = False,
    head: str | None = None,
    python: Python = None,
) -> None:
    """Write a copy of `original`, the file that `model` came from, with the model's weights."""
    original, path = Path(original), Path(path)
    classes = {name: weight_map(name).MODELS[name] for name in checkpoint_formats()}
    family = next((name for name, kind in classes.items() if isinstance(model, kind)), None)
    if family is None:
        raise InputError(f"model must come from import_checkpoint, not be a {type(model).__name__}")
    if path.suffix != original.suffix:
        raise InputError(f"{path.name} must end in {original.suffix!r}: the format stays the same")
    if path.resolve() == original.resolve():
        raise InputError(f"{path} is the original: give the new checkpoint another name")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    checkpoint = run_extractor(PlainCheckpoint(family, {"head": head}), original, trust, python)
    changed = PlainCheckpoint(
        family,
        {"head": head},
        updated_arrays(checkpoint, model, model.elements),  # type: ignore[arg-type]
    )
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder).absolute() / path.name
        run_extractor(changed, original, trust, python, partial)
        shutil.move(partial, path)


def convert(path: Path, family: str, trust: bool, frames: Sequence[Frame], scratch: Path) -> Path:
    """Check the checkpoint on some of `frames`, and store it in `scratch` for `load_converted`."""
    elements = sorted({number for frame in frames for number in frame.numbers.tolist()})
    request = PlainCheckpoint(family, frames=_representative(frames))
    checkpoint = _checked(request, path, trust, elements)
    settings = checkpoint.settings | {"kept_elements": elements}
    converted = scratch / "checkpoint.npz"
    PlainCheckpoint(family, settings, checkpoint.arrays).save(converted)
    return converted


def load_converted(converted: str | Path) -> nn.Module:
    """The model that `convert` stored, in the default dtype. Needs no upstream package."""
    checkpoint = PlainCheckpoint.load(Path(converted))
    return to_model(checkpoint, checkpoint.settings["kept_elements"])


def load_upstream(path: str | Path, family: str, trust: bool) -> nn.Module:
    """The package's own model for the benchmark, in the default dtype. Needs the package."""
    extractor = import_module(checkpoint_format(family)[1].reader)
    try:
        return extractor.benchmark_model(Path(path), family, trust)
    except InputError as error:
        raise InputError(f"{Path(path).name}: {error}") from None


def _checked(
    request: PlainCheckpoint,
    path: Path,
    trust: bool,
    elements: Sequence[int] | None,
    python: Python = None,
) -> PlainCheckpoint:
    if not (frames := request.frames):
        raise InputError("a checkpoint needs at least one frame to be checked on")
    # The forces on a perfect crystal are zero whatever the weights.
    moves = RATTLE * noise(frames[0].positions.shape).numpy()
    rattled = replace(frames[0], positions=frames[0].positions + moves)
    checkpoint = run_extractor(replace(request, frames=[*frames, rattled]), path, trust, python)
    require_equal(path, against_upstream(checkpoint, elements), len(checkpoint.frames))
    return checkpoint


def _representative(frames: Sequence[Frame]) -> list[Frame]:
    """A few, evenly spread, and then any frame that brings another element."""
    chosen = list(frames[:: -(-len(frames) // _WORKLOAD_FRAMES)])
    seen = {number for frame in chosen for number in frame.numbers.tolist()}
    for frame in frames:
        if not seen.issuperset(frame.numbers.tolist()):
            chosen.append(frame)
            seen.update(frame.numbers.tolist())
    return chosen
