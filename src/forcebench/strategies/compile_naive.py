"""Plain `torch.compile(model)`, differentiated by autograd: what people try first."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain
from typing import Any

import torch
from torch import nn

from forcebench._torch.modules import reparametrized
from forcebench._torch.repairs import repaired_torch_compile
from forcebench._torch.tracing import dynamo_graphs
from forcebench.compiler.inputs import Inputs
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.strategies import Strategy


class CompileNaive(Strategy):
    _repaired = False

    def __init__(
        self, model: nn.Module, stress: bool, repaired: bool = False, **options: Any
    ) -> None:
        """`repaired` mends Inductor as `compile` does. `options` go to `torch.compile`."""
        super().__init__(model, stress)
        self._repaired, self._options = repaired, options
        self._compiled = self.compile(model)
        self._graphs = 0

    def compile(self, model: nn.Module) -> Callable[[Batch], Outputs]:
        compiled = torch.compile(model, **self._options)
        return lambda batch: by_autograd(compiled, batch, self.stress)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._compiled = self.compile(self.model)

    def on(self, inputs: Inputs) -> Outputs:
        """Dynamo's code is bound to the model itself, so a view would not do."""
        registered = dict(chain(self.model.named_parameters(), self.model.named_buffers()))
        stand_ins = inputs.stand_ins(inputs.tensors)
        state = {name: stand_ins[id(tensor)] for name, tensor in registered.items()}
        with reparametrized(self.model, state, tie_weights=True):
            return self(inputs.batch(inputs.tensors))

    @property
    def compilations(self) -> int:
        return self._graphs

    def __call__(self, batch: Batch) -> Outputs:
        before = dynamo_graphs()
        with repaired_torch_compile() if self._repaired else nullcontext():
            outputs = self._compiled(batch)
        self._graphs += dynamo_graphs() - before
        return outputs


STRATEGY = CompileNaive
