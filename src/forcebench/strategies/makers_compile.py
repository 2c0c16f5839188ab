"""The compile recipe that a model's makers ship, for the models that have one.

Such a model has a method `makers_compile(stress)` that gives a function from a batch to outputs.
"""

from typing import Any, cast

from torch import nn
from torch._dynamo.utils import counters

from forcebench.batch import Batch
from forcebench.derivatives import Outputs
from forcebench.errors import Unsupported
from forcebench.strategies import Strategy


class MakersCompile(Strategy):
    def __init__(self, model: nn.Module, stress: bool) -> None:
        super().__init__(model, stress)
        if not hasattr(model, "makers_compile"):
            raise Unsupported(f"{type(model).__name__} comes with no compile recipe of its own")
        self._compiled = cast(Any, model).makers_compile(stress)
        self._graphs = 0

    @property
    def compilations(self) -> int:
        return self._graphs

    def __call__(self, batch: Batch) -> Outputs:
        before = counters["stats"]["unique_graphs"]
        outputs = self._compiled(batch)
        self._graphs += counters["stats"]["unique_graphs"] - before
        return outputs


STRATEGY = MakersCompile
