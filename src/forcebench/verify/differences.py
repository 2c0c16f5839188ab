"""Directional finite differences, which check each derivative against the level below it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from math import isnan

import torch
from torch import Tensor

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, strained
from forcebench.verify import tolerances
from forcebench.verify.comparison import FORCE_LOSS, WHOLE_LOSS, Quantities, largest
from forcebench.verify.extrapolation import (
    Integrals,
    Predictions,
    central,
    extrapolated_errors,
    fourth_order,
)
from forcebench.verify.weights import Weights, random_direction, stepped

Move = Callable[[Batch], Batch]


@dataclass(frozen=True)
class Slopes:
    """How far each derivative in `claimed` is from its slope.

    `evaluate` runs the model on `batch` after a move, with some of its weights replaced.
    `typical` holds the same derivatives of an ordinary structure. In float32, `unresolved`
    holds the quantities whose latest error is too uncertain to decide.
    """

    evaluate: Callable[[Move, Weights], Outputs]
    batch: Batch
    claimed: Quantities
    typical: Quantities | None = None
    seed: int = 0
    precision: torch.dtype = torch.float64
    unresolved: set[str] = field(default_factory=set)

    @property
    def _share(self) -> float:
        exact = self.precision == torch.float64
        return tolerances.TYPICAL_SHARE if exact else tolerances.FLOAT32_TYPICAL_SHARE

    def along_positions(self, direction: Tensor) -> dict[str, float]:
        def integrals(step: float) -> Quantities:
            outputs = self.evaluate(
                lambda at: at.on_fixed_list().moved(at.positions + step * direction), {}
            )
            return {"forces": -outputs["energy"].sum(), "hvp": -outputs["forces"]}

        predictions = {"forces": self._summed({"forces": direction.cpu()}, ["forces"])}
        if (product := self.claimed.get("hvp")) is not None:
            least = self._share * largest(self.typical["hvp"]) if self.typical else 0
            predictions["hvp"] = product, max(largest(product), least)
        return self._errors(integrals, predictions)

    def along_strain(self) -> dict[str, float]:
        cell, generator = self.batch.cell, torch.Generator().manual_seed(self.seed)
        volume = (torch.linalg.det(cell).abs() * self.batch.pbc.any(1)).cpu()[:, None, None]
        strain = torch.randn(cell.shape, generator=generator, dtype=torch.float64) * (volume > 0)
        strain = (strain + strain.mT) / 8  # moves neighbours about as far as a normal direction
        # With the stress's own signs its terms cannot cancel, which would hide a wrong factor.
        stress = self.claimed["stress"] + self.claimed["stress"].mT
        strain = torch.where(stress * strain < 0, -strain, strain)

        def integrals(step: float) -> Quantities:
            outputs = self.evaluate(
                lambda at: strained(at.on_fixed_list(), at.positions, step * strain.to(cell)), {}
            )
            return {"stress": outputs["energy"].sum()}

        predicted = self._summed({"stress": volume * strain}, ["forces"])
        return self._errors(integrals, {"stress": predicted})

    def along_weights(
        self, weights: Weights, losses: Callable[[Outputs], Quantities], only: Collection[str] = ()
    ) -> dict[str, float]:
        """In all of `weights` at once, or `only` in some."""
        direction = random_direction(weights, self.seed)
        varied = {name: weights[name] for name in only or weights}

        def integrals(step: float) -> Quantities:
            return losses(self.evaluate(lambda at: at, stepped(varied, direction, step)))

        def predicted(loss: str) -> tuple[Tensor, float]:
            along = {f"{loss}/{name}": value.cpu() for name, value in direction.items()}
            chosen = {f"{loss}/{name}": along[f"{loss}/{name}"] for name in varied}
            return self._summed(chosen, along, along)

        return self._errors(integrals, {loss: predicted(loss) for loss in (WHOLE_LOSS, FORCE_LOSS)})

    def _errors(self, integrals: Integrals, predictions: Predictions) -> dict[str, float]:
        if self.precision == torch.float64:
            return _best_errors(integrals, predictions)
        errors, unresolved = extrapolated_errors(integrals, predictions)
        self.unresolved.difference_update(errors)
        self.unresolved.update(unresolved)
        return errors

    def _summed(
        self, along: Quantities, scaled_by: Iterable[str], factors: Quantities | None = None
    ) -> tuple[Tensor, float]:
        """The slope that is claimed, and its size if nothing cancelled."""
        terms = torch.cat([(self.claimed[key] * x).flatten() for key, x in along.items()])
        if not self.typical:
            return terms.sum(), terms.norm().item()
        usual = torch.stack(
            [(self.typical[k] * (factors or {}).get(k, 1)).norm() for k in scaled_by]
        )
        return terms.sum(), max(terms.norm().item(), self._share * usual.norm().item())


def _best_errors(integrals: Integrals, predictions: Predictions) -> dict[str, float]:
    best, at = dict.fromkeys(predictions, float("nan")), cache(integrals)

    def value(quantity: str, step: float) -> Tensor:
        return at(step)[quantity].cpu()

    ways = [(central, step) for step in tolerances.FINITE_DIFFERENCE_STEPS]
    for difference, step in [*ways, (fourth_order, tolerances.FINITE_DIFFERENCE_LONG_STEP)]:
        for quantity, (predicted, scale) in predictions.items():
            slope = difference(partial(value, quantity), step)
            unresolved = tolerances.FINITE_DIFFERENCE_RESOLUTION * largest(at(step)[quantity])
            scale = max(scale, largest(slope), unresolved, tolerances.NEGLIGIBLE)
            error = largest(slope - predicted) / scale
            if isnan(best[quantity]) or error < best[quantity]:
                best[quantity] = error
        if all(error <= tolerances.FINITE_DIFFERENCES for error in best.values()):
            break
    return best
