"""A model's derivatives against central differences, with a new copy of it for every point."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from forcebench.audit.evaluation import losses, noise, outputs_of
from forcebench.batch import Batch
from forcebench.derivatives import Outputs, strained
from forcebench.gate import tolerances
from forcebench.gate.comparison import largest
from forcebench.gate.differences import best_errors, summed
from forcebench.gate.weights import assign, copy_of, random_direction, stepped
from forcebench.tasks import Quantities
from forcebench.tasks.train import FORCE_LOSS, WHOLE_LOSS, trainable

# A slope may be truly zero, so its error is measured against at least this share of a typical one.
_TYPICAL_SHARE = 1e-3


class Slopes:
    def __init__(
        self, new: Callable[[], nn.Module], batch: Batch, claimed: Quantities, typical: Quantities
    ) -> None:
        self._new, self._batch, self._claimed, self._typical = new, batch, claimed, typical
        fast = new()
        self._weights = copy_of(fast, list(trainable(fast)))
        self._direction = random_direction(self._weights, 0)

    def errors(self, each_parameter: bool) -> dict[str, float]:
        """Without `each_parameter`, the tensors are tried one by one only if their sum fails."""
        errors = self._along_positions()
        if "stress" in self._claimed and self._batch.pbc.any():
            errors |= self._along_strain()
        if not (self._weights and "hvp" in self._claimed):
            return errors
        together = self._along_weights(list(self._weights))
        if each_parameter or not max(together.values()) <= tolerances.FINITE_DIFFERENCES:
            for name in self._weights:
                errors |= {f"{k}/{name}": e for k, e in self._along_weights([name]).items()}
        return errors | together

    def _at(self, move: Callable[[Batch], Batch]) -> Outputs:
        fast = self._new()
        with torch.no_grad():
            return outputs_of(fast, move(self._batch.indexed(fast)))

    def _predicted(self, terms: Tensor, typical: Tensor) -> tuple[Tensor, float]:
        slope, scale = summed(terms)
        return slope, max(scale, _TYPICAL_SHARE * typical.norm().item())

    def _along_positions(self) -> dict[str, float]:
        direction = noise(self._batch.positions)

        def integrals(step: float) -> Quantities:
            outputs = self._at(lambda batch: batch.moved(batch.positions + step * direction))
            return {"forces": -outputs["energy"].sum(), "hvp": -outputs["forces"]}

        forces = self._predicted(self._claimed["forces"] * direction, self._typical["forces"])
        predictions = {"forces": forces}
        if (product := self._claimed.get("hvp")) is not None:
            least = _TYPICAL_SHARE * largest(self._typical["hvp"])
            predictions["hvp"] = product, max(largest(product), least)
        return best_errors(integrals, predictions)

    def _along_strain(self) -> dict[str, float]:
        cell = self._batch.cell
        volume = (torch.linalg.det(cell).abs() * self._batch.pbc.any(1))[:, None, None]
        strain = (noise(cell) + noise(cell).mT) / 8 * (volume > 0)

        def integrals(step: float) -> Quantities:
            outputs = self._at(lambda batch: strained(batch, batch.positions, step * strain))
            return {"stress": outputs["energy"].sum()}

        terms = self._claimed["stress"] * volume * strain
        return best_errors(integrals, {"stress": self._predicted(terms, self._typical["forces"])})

    def _along_weights(self, names: Sequence[str]) -> dict[str, float]:
        weights = {name: self._weights[name] for name in names}

        def integrals(step: float) -> Quantities:
            fast = self._new()
            assign(fast, stepped(weights, self._direction, step))
            with torch.no_grad():
                return losses(outputs_of(fast, self._batch.moved(self._batch.positions)))

        def terms(gradients: Quantities, loss: str, names: Sequence[str]) -> Tensor:
            products = (gradients[f"{loss}/{name}"] * self._direction[name] for name in names)
            return torch.cat([product.flatten() for product in products])

        predictions = {
            loss: self._predicted(
                terms(self._claimed, loss, names), terms(self._typical, loss, list(self._weights))
            )
            for loss in (FORCE_LOSS, WHOLE_LOSS)
        }
        return best_errors(integrals, predictions)
