"""What the targets that run an exported force graph share."""

from pathlib import Path

import torch
from torch import nn

from forcebench.core.batch import Batch
from forcebench.core.cache import cached_file, digest
from forcebench.core.derivatives import Outputs
from forcebench.core.machine import processor
from forcebench.errors import Unsupported
from forcebench.exporting.formats import Format, Runner
from forcebench.exporting.graph import ForceGraph
from forcebench.exporting.inputs import PaddedInputs
from forcebench.strategies import Strategy
from forcebench.strategies.eager import Eager
from forcebench.targets import Subject
from forcebench.targets.cpu import Cpu
from forcebench.tasks import Task


class ExportTarget(Cpu):
    """`neighbours` is the room for each atom in a `static` graph; None fits it to the system."""

    form: Format
    live_weights = False

    def __init__(self, static: bool = False, neighbours: int | None = None) -> None:
        self.require()
        self.dynamic_shapes, self.neighbours = not static, neighbours

    @classmethod
    def require(cls) -> None:
        cls.form.require()

    def load(self, path: Path) -> Runner:
        return self.form.load(path)

    def deploy(self, strategy: Strategy, task: Task) -> Subject:
        if task.second_order:
            raise Unsupported("a force graph runs forwards only, and has no second derivative")
        if type(strategy) is not Eager:
            raise Unsupported("a force graph is traced from the plain model: use strategy=eager")
        return Exported(strategy.model, self, task.stress)


class Exported(nn.Module):
    """A model as force graphs in the target's runtime, behind the interface of a prepared module.

    Exports on first use, with the weights of that moment. A static graph keeps its shapes.
    """

    def __init__(self, model: nn.Module, target: ExportTarget, stress: bool) -> None:
        super().__init__()
        self._plain_model = PaddedInputs(model, target.neighbours)  # `Batch.indexed` looks into it
        self.cutoff = self._plain_model.cutoff
        static = not target.dynamic_shapes
        self._graph_for = lambda example: ForceGraph.fitting(model, example, stress, static)
        self._target, self._static = target, static
        self._loaded: dict[ForceGraph, Runner] = {}

    @property
    def compilations(self) -> int:
        return len(self._loaded)

    def forward(self, batch: Batch) -> Outputs:
        padding = self._plain_model
        if self._static and not padding.neighbours:
            padding.make_room_for(batch)
            batch._topologies[padding] = padding.topology(batch)
        inputs = padding(batch.ready_for(self))
        graph = next((graph for graph in self._loaded if graph.fits(inputs)), None)
        if graph is None:
            if self._static and self._loaded:
                next(iter(self._loaded)).require_fit(inputs)
            graph = self._graph_for(inputs)
            self._loaded[graph] = self._target.load(self._file(graph))
        return dict(zip(graph.outputs, self._loaded[graph](inputs), strict=True))

    def _file(self, graph: ForceGraph) -> Path:
        machine = digest(
            [processor(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()]
        )
        name = f"exported/{graph.key}-{machine}{self._target.form.SUFFIX}"
        return cached_file(name, lambda partial: self._target.form.write(graph, partial))
