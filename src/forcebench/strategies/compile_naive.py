"""Plain `torch.compile(model)`, differentiated by autograd: what people try first."""

from typing import Any

import torch
from torch import nn
from torch._dynamo.utils import counters

from forcebench.batch import Batch
from forcebench.derivatives import Outputs, by_autograd
from forcebench.strategies import Strategy


class CompileNaive(Strategy):
    def __init__(self, model: nn.Module, stress: bool, **options: Any) -> None:
        """`options` are arguments of `torch.compile`."""
        super().__init__(model, stress)
        self._options = options
        self._compiled = self.compile(model)
        self._graphs = 0

    def compile(self, model: nn.Module) -> nn.Module:
        return torch.compile(model, **self._options)  # type: ignore[return-value]

    @property
    def compilations(self) -> int:
        return self._graphs

    def __call__(self, batch: Batch) -> Outputs:
        before = counters["stats"]["unique_graphs"]
        outputs = by_autograd(self._compiled, batch, self.stress)
        self._graphs += counters["stats"]["unique_graphs"] - before
        return outputs


STRATEGY = CompileNaive
