"""Our model against the results that upstream gave for the same weights and frames."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.checkpoints.mapping import to_model, transposed
from forcebench.core.batch import Batch
from forcebench.core.declared import first_tensor
from forcebench.core.frames import Frame
from forcebench.errors import InputError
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


def against_calculator(model: nn.Module, calculator: Any, frames: Sequence[Frame]) -> Verdict:
    """For a model on its package's own layers, in the coarser of the two sides' precisions."""
    from ase import Atoms

    eager, dtype = prepare(model, "eager", stress=True), first_tensor(model).dtype
    coarser = min(dtype, first_tensor(calculator.model).dtype, key=lambda kind: kind.itemsize)

    def rattled(frame: Frame, trial: Trial) -> Frame:
        positions = trial.rattled(torch.tensor(frame.positions, dtype=coarser))
        return replace(frame, positions=positions.double().numpy())

    @torch.no_grad()
    def wrapper(frame: Frame, trial: Trial) -> Quantities:
        return eager(Batch.from_atoms(rattled(frame, trial), eager.cutoff, dtype))

    @torch.enable_grad()
    def upstream(frame: Frame, trial: Trial) -> Quantities:
        frame = rattled(frame, trial)
        atoms = Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=frame.pbc)
        atoms.calc = calculator
        results = {"energy": [atoms.get_potential_energy()], "forces": atoms.get_forces()}
        results |= {"stress": atoms.get_stress(voigt=False)[None]} if frame.pbc.all() else {}
        return {name: torch.from_numpy(np.array(x, dtype=float)) for name, x in results.items()}

    return verify("upstream", wrapper, upstream, frames, coarser, in_float64=False)


def require_equal(path: Path, verdict: Verdict, frames: int) -> None:
    summary = ", ".join(f"{name} {error:.1e}" for name, error in verdict.errors.items())
    if verdict.doubt:
        raise InputError(f"{path.name} cannot be compared with upstream: {verdict.doubt}")
    if not verdict.ok:
        limit = max(verdict.tolerances.values())
        raise InputError(
            f"{path.name}: our model differs from upstream by more than {limit:.0e}: {summary}"
        )
    print(f"{path.name} equals upstream on {frames} frames: {summary}", file=sys.stderr)
