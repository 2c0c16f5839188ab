"""A pitfall: the force graph under PopTorch's rules, imitated on the CPU. Its time means nothing.

What the audit finds is refused, but `index_put` overwrites where it should add.
"""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from forcebench._torch.tracing import core_aten_decompositions
from forcebench.compiler.inputs import Inputs
from forcebench.compiler.lowering import decompositions, drop_unread
from forcebench.compiler.operations import against_poptorch
from forcebench.compiler.trace import actual_sizes, output_names, trace
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs
from forcebench.core.sums import BatchWithoutFloat64
from forcebench.errors import Unsupported
from forcebench.strategies import Strategy

aten = torch.ops.aten


class _InputsWithoutFloat64(Inputs):
    def batch(self, tensors: Sequence[Tensor]) -> Batch:
        return BatchWithoutFloat64.like(super().batch(tensors))


class LikePopTorch(Strategy):
    """`sums` is the op that adds into rows: `index_add`, `index_put` or `scatter_add`."""

    def __init__(self, model: nn.Module, stress: bool, sums: str = "index_add") -> None:
        super().__init__(model, stress)
        self._table = decompositions()
        if sums != "scatter_add":
            del self._table[aten.index_add.default], self._table[aten.index_put.default]
        if sums == "index_put":
            self._table[aten.index_add.default] = core_aten_decompositions()[aten.index_add.default]
        self._graphs: dict[Hashable, tuple[GraphModule, list[int]]] = {}

    def __call__(self, batch: Batch) -> Outputs:
        inputs = _InputsWithoutFloat64.gather(self.model, batch)
        if inputs.differentiated:
            raise Unsupported("a force graph runs forwards only, and has no second derivative")
        key = tuple(x.shape for x in inputs.tensors)
        if key not in self._graphs:
            self._graphs[key] = self._lowered(inputs)
        graph, read = self._graphs[key]
        outputs = graph(*(inputs.tensors[slot] for slot in read))
        return dict(zip(output_names(self.stress), outputs, strict=True))

    def _lowered(self, inputs: Inputs) -> tuple[GraphModule, list[int]]:
        module = trace(inputs, self.stress, actual_sizes(inputs), self._table, symbolic=False).graph
        for node in module.graph.find_nodes(op="call_function", target=aten.index_put.default):
            node.args, node.kwargs = node.args[:3], {}
        read = drop_unread(module, len(inputs.tensors))
        if lacking := against_poptorch(module.graph):
            raise Unsupported(f"PopTorch cannot lower {', '.join(sorted(lacking))}")
        return module, read


STRATEGY = LikePopTorch
