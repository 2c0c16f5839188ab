"""Native kernels that read each function of one distance from a table. An approximation."""

from collections import Counter

from torch import nn

from forcebench.compiler.inputs import Inputs
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, refuse_autocast
from forcebench.errors import Unsupported
from forcebench.strategies import Strategy
from forcebench.strategies.custom_op import CustomOp
from forcebench.tables.adaptive import tables_of


class Tabulated(Strategy):
    """The tables are inputs of the `exact` strategy, so a finer one needs no new graph."""

    kernels = True
    exact: type[Strategy] = CustomOp

    def __init__(self, model: nn.Module, stress: bool) -> None:
        super().__init__(model, stress)
        self._tables = tables_of(model)
        if not self._tables:
            raise Unsupported(f"{type(model).__name__} has no network of one distance to tabulate")
        self._exact = self.exact(model, stress)

    @property
    def compilations(self) -> int:
        return self._exact.compilations

    def __call__(self, batch: Batch) -> Outputs:
        return self._exact(self.completed(batch))

    def completed(self, batch: Batch) -> Batch:
        refuse_autocast(batch, "native kernels")
        batch = batch.moved(batch.positions)
        for table in self._tables:
            table.add_to(batch)
        return self._exact.completed(batch)

    def metrics(self) -> dict[str, float]:
        totals: Counter[str] = Counter()
        for table in self._tables:
            totals.update(table.used)
        return dict(totals)

    def why_exact(self) -> str | None:
        """Why the last call read no table, or None if it read all."""
        return next(filter(None, (table.attempts.why_exact for table in self._tables)), None)

    def on(self, inputs: Inputs) -> Outputs:
        return self._exact.on(inputs)


STRATEGY = Tabulated
