"""`torch.func.grad` for forces and stress; a loss on them goes back through it."""

import torch
from torch import Tensor

from forcebench.batch import Batch
from forcebench.derivatives import Outputs, checked_energy, outputs_from_gradients, strained
from forcebench.errors import Unsupported
from forcebench.strategies import Strategy


class Functional(Strategy):
    def __call__(self, batch: Batch) -> Outputs:
        def total(positions: Tensor, strain: Tensor | None = None) -> tuple[Tensor, Tensor]:
            energy = self.model(strained(batch, positions, strain))
            if not isinstance(energy, Tensor):
                raise Unsupported("torch.func needs a model that returns energies only")
            return checked_energy(energy, batch).sum(), energy

        variables = [batch.positions, *([torch.zeros_like(batch.cell)] if self.stress else [])]
        gradient = torch.func.grad(total, argnums=tuple(range(len(variables))), has_aux=True)
        gradients, energy = gradient(*variables)
        return outputs_from_gradients(batch, energy, *gradients)


STRATEGY = Functional
