"""`torch.func.grad` for forces and stress; a loss on them goes back through it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, checked_energy, outputs_from_gradients, strained
from forcebench.errors import Unsupported
from forcebench.strategies import Strategy


class Functional(Strategy):
    def differentiated(self, energy: Callable[..., Any], arguments: tuple[int, ...]) -> Any:
        return torch.func.grad(energy, argnums=arguments, has_aux=True)

    def __call__(self, batch: Batch) -> Outputs:
        def total(positions: Tensor, strain: Tensor | None = None) -> tuple[Tensor, Tensor]:
            energy = self.model(strained(batch, positions, strain))
            if not isinstance(energy, Tensor):
                raise Unsupported("torch.func needs a model that returns energies only")
            return checked_energy(energy, batch).sum(), energy

        variables = [batch.positions, *([torch.zeros_like(batch.cell)] if self.stress else [])]
        gradient = self.differentiated(total, tuple(range(len(variables))))
        gradients, energy = gradient(*variables)
        return outputs_from_gradients(batch, energy, *gradients)


STRATEGY = Functional
