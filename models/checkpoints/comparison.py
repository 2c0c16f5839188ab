"""Our model against the results that upstream gave for the same weights and frames."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from forcebench.batch import Batch
from forcebench.gate.reference import default_dtype
from forcebench.prepared import prepare

from .mapping import to_model, transposed
from .neutral import Neutral

# Float64 rounding leaves about 1e-14; the smallest real difference seen, a float32 constant, 1e-8.
TOLERANCE = 1e-9


def differences(checkpoint: Neutral, elements: Sequence[int] | None = None) -> dict[str, float]:
    """Relative errors in float64: of each result, and of the worst parameter's gradient."""
    with default_dtype(torch.float64), torch.set_grad_enabled(bool(checkpoint.gradients)):
        model = to_model(checkpoint, elements)
        eager = prepare(model, "eager", stress=True)
        ours: dict[str, list[Tensor]] = {"energy": [], "forces": [], "stress": []}
        for frame in checkpoint.frames:
            outputs = eager(Batch.from_atoms(frame, eager.cutoff))
            if checkpoint.gradients:
                outputs["forces"].square().sum().backward()
            for name, value in outputs.items():
                if name != "stress" or frame.pbc.all():
                    ours[name].append(value.detach())
    errors = {
        name: _relative(torch.cat(ours[name]), theirs, np.abs(theirs).max())
        for name, theirs in checkpoint.results.items()
    }
    if checkpoint.gradients:
        found = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
        gradients = transposed(checkpoint, model.elements, found)  # type: ignore[arg-type]
        # A few gradients are truly zero, so the largest of all gives every scale a floor.
        floor = 1e-4 * max(np.abs(theirs).max() for theirs in checkpoint.gradients.values())
        each = [
            _relative(gradients.get(name, 0.0), theirs, max(np.abs(theirs).max(), floor))
            for name, theirs in checkpoint.gradients.items()
        ]
        errors["gradients"] = float(np.max(each))
    return errors


def _relative(ours: ArrayLike, theirs: ArrayLike, scale: float) -> float:
    difference = float(np.abs(np.asarray(ours) - np.asarray(theirs)).max())
    return difference / max(float(scale), np.finfo(np.float64).tiny.item())
