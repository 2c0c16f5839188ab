"""Inductor over energy, forces and the backward pass of a loss on them, for all sizes at once."""

from collections.abc import Hashable

from torch import nn

from forcebench.compiler.graph import CompiledGraph
from forcebench.compiler.inputs import Inputs
from forcebench.compiler.proof import prove
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.errors import Unsupported
from forcebench.strategies import Strategy

# Graphs for one dtype, grad mode and so on. Sizes of 0 and 1 need their own, and little else does.
MOST_GRAPHS = 16


class Compile(Strategy):
    def __init__(self, model: nn.Module, stress: bool) -> None:
        super().__init__(model, stress)
        self._graphs: dict[Hashable, list[CompiledGraph]] = {}

    @property
    def compilations(self) -> int:
        return sum(len(graphs) for graphs in self._graphs.values())

    def __call__(self, batch: Batch) -> Outputs:
        inputs = Inputs.gather(self.model, batch)
        graphs = self._graphs.setdefault(inputs.kind(), [])
        for graph in graphs:
            if graph.fits(inputs):
                return graph(inputs)
        if len(graphs) == MOST_GRAPHS:
            raise Unsupported(
                f"the model has needed {MOST_GRAPHS} graphs for different sizes: it turns a size "
                "into a Python number somewhere, as len(tensor) and int(size) do"
            )
        graph = CompiledGraph.build(inputs, self.stress)
        if not prove(graph, inputs, batch, self.stress).ok:
            return by_autograd(self.model, batch, self.stress)  # the graph waits for another batch
        graphs.append(graph)
        return graph(inputs)


STRATEGY = Compile
