"""Autograd with `create_graph`."""

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.strategies import Strategy


class Eager(Strategy):
    def __call__(self, batch: Batch) -> Outputs:
        return by_autograd(self.model, batch, self.stress)


STRATEGY = Eager
