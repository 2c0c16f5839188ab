"""Our model against the results that upstream gave for the same weights and frames."""

from collections.abc import Sequence

import torch
from torch import Tensor

from forcebench.checkpoints.mapping import to_model, transposed
from forcebench.core.batch import Batch
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.preparing import prepare
from forcebench.verify.comparison import Quantities
from forcebench.verify.driver import verify
from forcebench.verify.probes import Trial
from forcebench.verify.verdict import Verdict


def against_upstream(checkpoint: PlainCheckpoint, elements: Sequence[int] | None = None) -> Verdict:
    """In float64: each result, and each parameter's gradient if upstream gave those."""
    model = to_model(checkpoint, elements, torch.float64)
    eager = prepare(model, "eager", stress=True)

    @torch.set_grad_enabled(bool(checkpoint.gradients))
    def native(stored: PlainCheckpoint, trial: Trial) -> Quantities:
        results: dict[str, list[Tensor]] = {"energy": [], "forces": [], "stress": []}
        for frame in stored.frames:
            outputs = eager(Batch.from_atoms(frame, eager.cutoff, trial.dtype))
            if stored.gradients:
                outputs["forces"].square().sum().backward()
            for name, value in outputs.items():
                if name != "stress" or frame.pbc.all():
                    results[name].append(value.detach())
        own = {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
        gradients = transposed(stored, model.elements, own) if own else {}  # type: ignore[arg-type]
        found = {
            f"gradients/{name}": x for name, x in gradients.items() if name in stored.gradients
        }
        return {name: torch.cat(results[name]) for name in stored.results} | found

    def upstream(stored: PlainCheckpoint, _: Trial) -> Quantities:
        gradients = {f"gradients/{name}": x for name, x in stored.gradients.items()}
        return {key: torch.as_tensor(x) for key, x in (stored.results | gradients).items()}

    return verify("upstream", native, upstream, [checkpoint], torch.float64)
