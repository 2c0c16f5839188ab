"""Directional finite differences, which check the reference at each level of derivative."""

from collections.abc import Callable
from math import isnan

import torch
from torch import Tensor, nn

from forcebench.derivatives import strained
from forcebench.gate import tolerances
from forcebench.gate.comparison import largest
from forcebench.gate.weights import copy_of, random_direction, stepped, using
from forcebench.tasks import Quantities, Task
from forcebench.tasks.probe import Case
from forcebench.tasks.train import FORCE_LOSS, WHOLE_LOSS, loss_terms, trainable

# By quantity: the slope that it predicts, and the size of that slope if nothing cancelled.
Predictions = dict[str, tuple[Tensor, float]]


@torch.no_grad()
def difference_errors(
    task: Task, eager: nn.Module, case: Case, claimed: Quantities, seed: int
) -> dict[str, float]:
    """How far each derivative in `claimed` is from the slope of the level below it."""
    errors = _along_positions(eager, case, claimed)
    if task.stress:
        errors |= _along_strain(eager, case, claimed, seed)
    if task.trains:
        errors |= _along_weights(eager, case, claimed, seed)
    return errors


def _along_positions(eager: nn.Module, case: Case, claimed: Quantities) -> dict[str, float]:
    batch = case.batch

    def integrals(step: float) -> Quantities:
        outputs = eager(batch.moved(batch.positions + step * case.direction))
        return {"forces": -outputs["energy"].sum(), "hvp": -outputs["forces"]}

    predictions = {"forces": summed(claimed["forces"] * case.direction.cpu())}
    if "hvp" in claimed:
        predictions["hvp"] = claimed["hvp"], largest(claimed["hvp"])
    return best_errors(integrals, predictions)


def _along_strain(eager: nn.Module, case: Case, claimed: Quantities, seed: int) -> dict[str, float]:
    batch = case.batch
    volume = (torch.linalg.det(batch.cell).abs() * batch.pbc.any(1)).cpu()[:, None, None]
    generator = torch.Generator().manual_seed(seed)
    strain = torch.randn(batch.cell.shape, generator=generator, dtype=torch.float64) * (volume > 0)
    strain = (strain + strain.mT) / 8  # moves neighbours about as far as `direction` does

    def integrals(step: float) -> Quantities:
        deformed = strained(batch, batch.positions, step * strain.to(batch.cell))
        return {"stress": eager(deformed)["energy"].sum()}

    return best_errors(integrals, {"stress": summed(claimed["stress"] * volume * strain)})


def _along_weights(
    eager: nn.Module, case: Case, claimed: Quantities, seed: int
) -> dict[str, float]:
    weights = copy_of(eager, list(trainable(eager)))
    direction = random_direction(weights, seed)

    def integrals(step: float) -> Quantities:
        with using(eager, stepped(weights, direction, step)):
            energy_term, force_term = loss_terms(eager(case.batch), case)
        return {WHOLE_LOSS: energy_term + force_term, FORCE_LOSS: force_term}

    def predicted(loss: str) -> tuple[Tensor, float]:
        terms = [claimed[f"{loss}/{name}"] * along.cpu() for name, along in direction.items()]
        return summed(torch.cat([each.flatten() for each in terms]))

    return best_errors(integrals, {loss: predicted(loss) for loss in (WHOLE_LOSS, FORCE_LOSS)})


def summed(terms: Tensor) -> tuple[Tensor, float]:
    return terms.sum(), terms.norm().item()


def best_errors(
    integrals: Callable[[float], Quantities], predictions: Predictions
) -> dict[str, float]:
    best = dict.fromkeys(predictions, float("nan"))
    for step in tolerances.FINITE_DIFFERENCE_STEPS:
        ahead, behind = integrals(step), integrals(-step)
        for quantity, (predicted, scale) in predictions.items():
            slope = (ahead[quantity] - behind[quantity]).cpu() / (2 * step)
            unresolved = tolerances.FINITE_DIFFERENCE_RESOLUTION * largest(ahead[quantity])
            scale = max(scale, largest(slope), unresolved, tolerances.NEGLIGIBLE)
            error = largest(slope - predicted) / scale
            if isnan(best[quantity]) or error < best[quantity]:
                best[quantity] = error
        if all(error <= tolerances.FINITE_DIFFERENCES for error in best.values()):
            break
    return best
