"""Plain `torch.compile(model)`, differentiated by autograd: what people try first."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from forcebench._torch.tracing import dynamo_graphs
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.strategies import Strategy


class CompileNaive(Strategy):
    def __init__(self, model: nn.Module, stress: bool, **options: Any) -> None:
        """`options` are arguments of `torch.compile`."""
        super().__init__(model, stress)
        self._options = options
        self._compiled = self.compile(model)
        self._graphs = 0

    def compile(self, model: nn.Module) -> Callable[[Batch], Outputs]:
        compiled = torch.compile(model, **self._options)
        return lambda batch: by_autograd(compiled, batch, self.stress)

    @property
    def compilations(self) -> int:
        return self._graphs

    def __call__(self, batch: Batch) -> Outputs:
        before = dynamo_graphs()
        outputs = self._compiled(batch)
        self._graphs += dynamo_graphs() - before
        return outputs


STRATEGY = CompileNaive
