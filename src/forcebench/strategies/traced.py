"""A pitfall: trace energy and forces with `make_fx`, and let autograd differentiate the trace."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from forcebench._torch.tracing import get_decompositions, make_fx
from forcebench.compiler.inputs import Inputs
from forcebench.compiler.trace import output_names
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs
from forcebench.guard import ModelGuard
from forcebench.strategies import Strategy

aten = torch.ops.aten


class Traced(Strategy):
    """The options are what people do to such a trace, by choice or by accident."""

    def __init__(
        self,
        model: nn.Module,
        stress: bool,
        strip_detach: bool = False,
        bake_shapes: bool = False,
        bake_weights: bool = False,
    ) -> None:
        super().__init__(model, stress)
        self.strip_detach, self.bake_shapes = strip_detach, bake_shapes
        self._baked: list[Tensor] | None = None if bake_weights else []
        self._guard = ModelGuard(model)
        self._graphs: dict[Hashable, GraphModule] = {}

    def __call__(self, batch: Batch) -> Outputs:
        inputs = Inputs.under(self._guard, batch) or Inputs.gather(self.model, batch)
        self._guard = inputs.guard
        if self._baked is None:
            self._baked = [x.detach().clone() for x in inputs.tensors[: len(inputs.state)]]
        key = None if self.bake_shapes else tuple(x.shape for x in inputs.tensors)
        if key not in self._graphs:
            self._graphs[key] = self._trace(inputs)
        outputs = self._graphs[key](*self._baked, *inputs.tensors[len(self._baked) :])
        return dict(zip(output_names(self.stress), outputs, strict=True))

    def _trace(self, inputs: Inputs) -> GraphModule:
        def outputs(*tensors: Tensor) -> list[Tensor]:
            with torch.enable_grad():
                named = inputs.evaluate(list(tensors), self.stress)
            return [named[name] for name in output_names(self.stress)]

        # As it is recorded, silu_backward has no derivative.
        table: Any = get_decompositions([aten.silu_backward])
        module = make_fx(outputs, table)(*inputs.tensors)
        if self.strip_detach:
            for node in module.graph.find_nodes(op="call_function", target=aten.detach.default):
                node.target = aten.alias.default
            module.recompile()
        return module


STRATEGY = Traced
