"""Our model against the results that upstream gave for the same weights and frames."""

from collections.abc import Sequence

import torch
from torch import Tensor

from forcebench.checkpoints.mapping import to_model, transposed
from forcebench.core.batch import Batch
from forcebench.integrations.common.plain import Arrays, PlainCheckpoint
from forcebench.preparing import prepare
from forcebench.verify.comparison import by_quantity, relative_errors
from forcebench.verify.reference import default_dtype


def differences(
    checkpoint: PlainCheckpoint, elements: Sequence[int] | None = None
) -> dict[str, float]:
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
    found: Arrays = {name: torch.cat(ours[name]).numpy() for name in checkpoint.results}
    expected = checkpoint.results | _as_gradients(checkpoint.gradients)
    if checkpoint.gradients:
        own = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
        found |= _as_gradients(transposed(checkpoint, model.elements, own))  # type: ignore[arg-type]
    tensors = ({key: torch.as_tensor(x) for key, x in side.items()} for side in (found, expected))
    return by_quantity(relative_errors(next(tensors), next(tensors), torch.float64))


def _as_gradients(arrays: Arrays) -> Arrays:
    return {f"gradients/{name}": value for name, value in arrays.items()}
