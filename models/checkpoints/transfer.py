"""Importing a checkpoint, checked against upstream, and writing trained weights back."""

import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import nn

from forcebench.core.frames import Frame, Structures, frames_of
from forcebench.errors import InputError
from forcebench.verify.tolerances import FLOAT64
from forcebench.verify.verdict import Verdict

from ..deepmd import DeepPot
from ..mace import MACE
from ..schnet import SchNet
from ..tensornet import TensorNet
from .comparison import differences
from .mapping import to_model, updated_arrays
from .peer import run_extractor
from .plain import PlainCheckpoint

_FAMILIES = {TensorNet: "tensornet", SchNet: "schnet", DeepPot: "deepmd", MACE: "mace"}
_WORKLOAD_FRAMES = 8
_RATTLE = 0.02  # Å


def import_checkpoint(
    path: str | Path,
    family: str,
    frames: Structures,
    *,
    trust: bool = False,
    elements: Sequence[int] | None = None,
) -> nn.Module:
    """Our model with the checkpoint's architecture and weights, in the default dtype.

    It must equal upstream on `frames` in float64. `trust` allows a format that can run code when
    it is read. `elements` keeps only those atomic numbers, which makes a smaller model.
    """
    return to_model(_checked(Path(path), family, trust, frames_of(frames), elements), elements)


def export_checkpoint(
    model: nn.Module, original: str | Path, path: str | Path, *, trust: bool = False
) -> None:
    """Write a copy of `original`, the file that `model` came from, with the model's weights."""
    original, path = Path(original), Path(path)
    if not isinstance(model, TensorNet | SchNet | DeepPot | MACE):
        raise InputError(f"model must come from import_checkpoint, not be a {type(model).__name__}")
    if path.suffix != original.suffix:
        raise InputError(f"{path.name} must end in {original.suffix!r}: the format stays the same")
    if path.resolve() == original.resolve():
        raise InputError(f"{path} is the original: give the new checkpoint another name")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    family = next(name for kind, name in _FAMILIES.items() if isinstance(model, kind))
    checkpoint = run_extractor(PlainCheckpoint(family), original, trust)
    changed = PlainCheckpoint(family, arrays=updated_arrays(checkpoint, model, model.elements))
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder).absolute() / path.name
        run_extractor(changed, original, trust, "--write", str(partial))
        shutil.move(partial, path)


def convert(path: Path, family: str, trust: bool, frames: Sequence[Frame], scratch: Path) -> Path:
    """Check the checkpoint on some of `frames`, and store it in `scratch` for `load`."""
    elements = sorted({number for frame in frames for number in frame.numbers.tolist()})
    checkpoint = _checked(path, family, trust, _representative(frames), elements)
    settings = checkpoint.settings | {"kept_elements": elements}
    converted = scratch / "checkpoint.npz"
    PlainCheckpoint(family, settings, checkpoint.arrays).save(converted)
    return converted


def load(converted: str | Path) -> nn.Module:
    """The model that `convert` stored, in the default dtype. Needs no upstream package."""
    checkpoint = PlainCheckpoint.load(Path(converted))
    return to_model(checkpoint, checkpoint.settings["kept_elements"])


def _checked(
    path: Path, family: str, trust: bool, frames: list[Frame], elements: Sequence[int] | None
) -> PlainCheckpoint:
    if not frames:
        raise InputError("a checkpoint needs at least one frame to be checked on")
    # The forces on a perfect crystal are zero whatever the weights.
    noise = np.random.default_rng(0).normal(0, _RATTLE, frames[0].positions.shape)
    rattled = replace(frames[0], positions=frames[0].positions + noise)
    checkpoint = run_extractor(PlainCheckpoint(family, frames=[*frames, rattled]), path, trust)
    errors = differences(checkpoint, elements)
    summary = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
    (verdict := Verdict(tolerances=dict.fromkeys(errors, FLOAT64))).add("upstream", errors)
    if not verdict.ok:
        raise InputError(
            f"{path.name}: our {family} differs from upstream in float64 by more than "
            f"{FLOAT64:.0e}: {summary}"
        )
    count = len(checkpoint.frames)
    print(f"{path.name} equals upstream on {count} frames: {summary}", file=sys.stderr)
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
