"""Energy, forces and stress as one forward-only graph, with no autograd left in it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.tracing import Trace, holds, is_concrete_int
from forcebench.compiler.inputs import Inputs
from forcebench.compiler.lowering import decompositions, drop_unread
from forcebench.compiler.trace import (
    Sizes,
    actual_sizes,
    fingerprint,
    output_names,
    placeholders,
    sizes_by_name,
    trace,
    typical_sizes,
)
from forcebench.core.batch import Batch
from forcebench.core.cache import cached_file
from forcebench.core.installation import source_of
from forcebench.core.progress import stage
from forcebench.errors import InputError, Unsupported
from forcebench.exporting.inputs import BATCH_INPUTS, PaddedInputs
from forcebench.exporting.unpadding import OnPairs

# For each input, a name for every axis that may vary and the length of every fixed one.
Shapes = dict[str, list[str | int]]


@dataclass(frozen=True, eq=False)
class ForceGraph:
    """`example` is a `PaddedInputs`'s output. A `static` graph has exactly its shapes.

    Traced `on_stand_ins` for the sizes, a graph is the same whichever example came.
    """

    model: nn.Module
    example: dict[str, Tensor]
    stress: bool = False
    static: bool = False
    on_stand_ins: bool = False

    @classmethod
    def fitting(
        cls, model: nn.Module, example: dict[str, Tensor], stress: bool, static: bool
    ) -> "ForceGraph":
        """The most general graph that takes the example."""
        graph = cls(model, example, stress, static, on_stand_ins=not static)
        return graph if graph.fits(example) else cls(model, example, stress, static)

    def fits(self, inputs: dict[str, Tensor]) -> bool:
        if inputs.keys() != self.example.keys():
            return False
        return holds(self._guard, sizes_by_name(list(inputs.values()), self._axes))

    def require_fit(self, inputs: dict[str, Tensor]) -> None:
        if not self.fits(inputs):
            given = {name: list(tensor.shape) for name, tensor in inputs.items()}
            names = [
                name for name in self.shapes | given if self.shapes.get(name) != given.get(name)
            ]
            raise InputError(
                "the graph was exported for other sizes: "
                + "; ".join(f"{n} is {given.get(n)}, not {self.shapes.get(n)}" for n in names)
            )

    @property
    def outputs(self) -> list[str]:
        return output_names(self.stress)

    @cached_property
    def key(self) -> str:
        """Names the graph with its weights, and costs less than tracing it."""
        digest = hashlib.sha256(fingerprint(self._inputs, self.stress, self._sizes).encode())
        for tensor in self._state:
            digest.update(tensor.numpy().tobytes())
        digest.update(repr(source_of("_torch", "compiler", "exporting")).encode())
        digest.update(repr((self.static, torch.__version__, torch.version.git_version)).encode())
        return digest.hexdigest()[:32]

    @cached_property
    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        symbols = self._trace.symbols.items()
        varying = {name for name, size in symbols if not is_concrete_int(size)}
        for (name, tensor), names in zip(self.example.items(), self._axes, strict=True):
            shapes[name] = [
                size
                if axis is None or axis not in varying
                else {"atoms": axis, "structures": axis, "edges": "pairs"}.get(axis, name)
                for axis, size in zip(names, tensor.shape, strict=True)
            ]
        return shapes

    @cached_property
    def module(self) -> "GraphWithWeights":
        """Takes the inputs in the order of `example`, and gives the outputs as a tuple."""
        graph, state = self._trace.graph, self._state
        return GraphWithWeights(graph, [state[slot] for slot in drop_unread(graph, len(state))])

    def program(self) -> torch.export.ExportedProgram:
        stand_ins = placeholders(self._inputs, self.stress, self._sizes)[len(self._state) :]
        varying = tuple(
            {
                axis: torch.export.Dim.DYNAMIC
                for axis, size in enumerate(shape)
                if isinstance(size, str)
            }
            for shape in self.shapes.values()
        )
        inputs = tuple(x.zero_() for x in stand_ins)
        return torch.export.export(self.module, inputs, dynamic_shapes=(varying,))

    @cached_property
    def _inputs(self) -> Inputs:
        given, wrapper = dict(self.example), OnPairs(self.model, self.static)
        fields = [given.pop(name) for name in (*BATCH_INPUTS, "pairs", "shifts")]
        half = Batch.of(fields, wrapper.cutoff)
        half._topologies[wrapper] = given
        with torch.no_grad():
            return Inputs.gather(wrapper, half)

    @cached_property
    def _axes(self) -> list[tuple[str | None, ...]]:
        return self._inputs.axes()[len(self._state) :]

    @cached_property
    def _guard(self) -> CodeType:
        kept = cached_file(
            f"exported/{self.key}.txt", lambda to: to.write_text(self._trace.guard())
        )
        return compile(kept.read_text(), "<guard>", "eval")

    @property
    def _state(self) -> list[Tensor]:
        return [tensor.detach() for tensor in self._inputs.tensors[: len(self._inputs.state)]]

    @cached_property
    def _sizes(self) -> Sizes:
        actual = actual_sizes(self._inputs)
        return typical_sizes(actual) if self.on_stand_ins else actual

    @cached_property
    def _trace(self) -> Trace:
        with stage("tracing the force graph"):
            traced = trace(
                self._inputs, self.stress, self._sizes, decompositions(), not self.static
            )
        if traced.updated:
            name = self._inputs.state[traced.updated[0]]
            raise Unsupported(f"a force graph has no state, but each call changes {name}")
        return traced


class GraphWithWeights(nn.Module):
    """A graph with its own copy of the weights."""

    def __init__(self, graph: torch.fx.GraphModule, state: list[Tensor]) -> None:
        super().__init__()
        self.graph = graph
        for slot, tensor in enumerate(state):
            self.register_buffer(f"weight{slot}", tensor.clone())
        self.eval()

    def forward(self, *inputs: Tensor) -> Any:
        return tuple(self.graph(*self.buffers(recurse=False), *inputs))


def static_graph(model: nn.Module, batch: Batch, stress: bool) -> torch.fx.Graph:
    padding = PaddedInputs(model)
    padding.make_room_for(batch)
    return ForceGraph(model, padding(batch), stress, static=True).module.graph.graph
