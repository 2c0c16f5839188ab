"""A model as force graphs in some runtime, behind the interface of a prepared module."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from forcebench.core.batch import Batch
from forcebench.core.cache import cached_file, digest
from forcebench.core.derivatives import Outputs
from forcebench.core.machine import machine_label
from forcebench.exporting.formats import Format, Runner
from forcebench.exporting.graph import ForceGraph
from forcebench.exporting.inputs import PaddedInputs


class Exported(nn.Module):
    """Exports on first use, with the weights of that moment. A static graph keeps its shapes."""

    def __init__(
        self,
        model: nn.Module,
        form: Format,
        load: Callable[[Path], Runner],
        stress: bool,
        static: bool,
        neighbours: int | None,
    ) -> None:
        super().__init__()
        self._plain_model = PaddedInputs(model, neighbours)  # what `Batch.indexed` looks into
        self.cutoff = self._plain_model.cutoff
        self._graph_for = lambda example: ForceGraph.fitting(model, example, stress, static)
        self._form, self._load, self._static = form, load, static
        self._loaded: dict[ForceGraph, Runner] = {}

    @property
    def compilations(self) -> int:
        return len(self._loaded)

    def forward(self, batch: Batch) -> Outputs:
        padding = self._plain_model
        if self._static and not padding.neighbours:
            padding.make_room_for(batch)
            batch._topologies[padding] = padding.topology(batch)
        inputs = padding(batch)
        graph = next((graph for graph in self._loaded if graph.fits(inputs)), None)
        if graph is None:
            if self._static and self._loaded:
                next(iter(self._loaded)).require_fit(inputs)
            graph = self._graph_for(inputs)
            self._loaded[graph] = self._load(self._file(graph))
        return dict(zip(graph.outputs, self._loaded[graph](inputs), strict=True))

    def _file(self, graph: ForceGraph) -> Path:
        machine = digest(
            [machine_label(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()]
        )
        name = f"exported/{graph.key}-{machine}{self._form.SUFFIX}"
        return cached_file(name, lambda partial: self._form.write(graph, partial))
