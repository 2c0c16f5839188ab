"""Autograd with `create_graph`."""

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.kernels.fusable import with_kernels
from forcebench.strategies import Strategy


class Eager(Strategy):
    def __call__(self, batch: Batch) -> Outputs:
        return by_autograd(
            with_kernels(self.model) if self.kernels else self.model, batch, self.stress
        )


STRATEGY = Eager
