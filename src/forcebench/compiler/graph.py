"""A compiled forward and backward pair, as one node of autograd."""

import hashlib
import sys
from collections.abc import Callable, MutableMapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from forcebench._torch.batching import one_cotangent_at_a_time
from forcebench._torch.dispatch import below_autograd
from forcebench._torch.isolation import never_rewound, without_modes
from forcebench._torch.labels import labelled
from forcebench._torch.loops import one_library
from forcebench._torch.tracing import clone_preserve_strides, holds
from forcebench.compiler.inputs import Inputs
from forcebench.compiler.trace import (
    Sizes,
    actual_sizes,
    fingerprint,
    output_names,
    trace,
    typical_sizes,
)
from forcebench.core.cache import cached_file
from forcebench.core.derivatives import Outputs, refuse_third_derivative
from forcebench.core.installation import source_of
from forcebench.core.progress import announce_build, stage
from forcebench.kernels.build import inductor_target, toolchain


class CompiledGraph:
    def __init__(self, artefact: dict[str, Any], inputs: Inputs, stress: bool) -> None:
        self._names = output_names(stress, inputs.model)
        # By output, the slots that eager autograd gives a gradient. `check_graph` finds them.
        self.reached: dict[str, set[int]] = {}
        self._axes = {
            name: (slot, axis)
            for slot, names in enumerate(inputs.axes())
            for axis, name in enumerate(names)
            if name is not None
        }
        self._guard = compile(artefact["guard"], "<guard>", "eval")
        self._artefact, self._on_gpu = artefact, inputs.device.type == "cuda"
        self._calls: dict[str, Callable[[list[Any]], Any]] = {}

    @classmethod
    def build(
        cls, inputs: Inputs, stress: bool, known: MutableMapping[str, "CompiledGraph"]
    ) -> "CompiledGraph":
        """One of the `known` graphs if the model performs the same operations, or a new one."""

        def traced_on(sizes: Sizes) -> CompiledGraph:
            if (key := _key(inputs, stress, sizes)) not in known:
                known[key] = cls(_artefact(key, inputs, stress, sizes), inputs, stress)
            return known[key]

        # The mode of a check around this call is no part of the model.
        with without_modes(), never_rewound():
            graph = traced_on(typical_sizes(actual := actual_sizes(inputs)))
            return graph if graph.fits(inputs) else traced_on(actual)  # it branches on a size

    def fits(self, inputs: Inputs) -> bool:
        return holds(self._guard, self._sizes(inputs.tensors))

    def _sizes(self, tensors: Sequence[Tensor]) -> Sizes:
        return {name: tensors[slot].shape[axis] for name, (slot, axis) in self._axes.items()}

    def __call__(self, inputs: Inputs) -> Outputs:
        if inputs.differentiated:
            outputs = CompiledForces.apply(self, inputs.differentiated, *inputs.tensors)
        else:
            with torch.no_grad():
                outputs = self.forward(inputs.tensors)[0]
        return dict(zip(self._names, outputs, strict=True))

    def for_model(self, inputs: Inputs) -> Outputs:
        """A call on the model's own tensors. The graph updates only a copy of a strided buffer."""
        outputs = self(inputs)
        for slot in self._artefact["updated"]:
            if not (own := inputs.owned[inputs.ties.index(slot)]).is_contiguous():
                own.detach().copy_(inputs.tensors[slot].detach())
        return outputs

    def forward(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Any]]:
        """The outputs, and what the backward pass needs. Updates the buffers as the model would."""
        arguments, updated = list(tensors), self._artefact["updated"]
        for slot in updated:
            arguments[slot] = tensors[slot].clone()  # the backward pass may need the old value
        results = self.run("forward", arguments)
        outputs, saved = results[: len(self._names)], results[len(self._names) :]
        for slot, value in zip(updated, saved, strict=False):
            tensors[slot].copy_(value)
        return outputs, saved

    def run(self, direction: str, arguments: list[Any]) -> list[Any]:
        """Empties `arguments`, so that each tensor is freed after its last use."""
        if direction not in self._calls:
            code = self._artefact[direction]
            module: dict[str, Any] = {"__name__": direction}
            with one_library(_kept_library):
                exec(code["source"], module)
            module.update(code["constants"])
            loops = [name for name in module if name.startswith("cpp_fused")]
            module.update({name: partial(labelled, name, module[name]) for name in loops})
            self._calls[direction] = module["call"]
        if self._on_gpu:
            arguments[:] = map(_aligned, arguments)
        with below_autograd():
            return list(self._calls[direction](arguments))


class CompiledForces(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, graph: CompiledGraph, differentiated: tuple[int, ...], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        # Detached, so that saved views of parameters are plain data.
        outputs, saved = graph.forward([tensor.detach() for tensor in tensors])
        ctx.graph, ctx.differentiated = graph, differentiated
        ctx.set_materialize_grads(False)
        ctx.shapes, ctx.like = [x.shape for x in outputs], outputs[0].new_empty(0)
        ctx.axes = graph._sizes(tensors)
        ctx.sizes = [None if isinstance(value, Tensor) else value for value in saved]
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in saved))
        return tuple(outputs)

    @staticmethod
    @one_cotangent_at_a_time
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_third_derivative()
        wanted = wanted_slots(ctx.graph.reached, ctx.graph._names, cotangents)
        values = [
            ctx.like.new_zeros(shape) if x is None else x.contiguous()
            for x, shape in zip(cotangents, ctx.shapes, strict=True)
        ]
        values += [
            x if x is not None else n for x, n in zip(ctx.saved_tensors, ctx.sizes, strict=True)
        ]
        artefact = ctx.graph._artefact
        arguments = [ctx.axes[name] for name in artefact["backward_sizes"]]
        arguments += [values[place] for place in artefact["backward_inputs"]]
        del values
        if not hasattr(ctx, "repeated"):
            ctx.maybe_clear_saved_tensors()
        found = dict(zip(ctx.differentiated, ctx.graph.run("backward", arguments), strict=True))
        slots = range(len(ctx.needs_input_grad) - 2)
        return None, None, *(found[slot] if slot in wanted else None for slot in slots)


def wanted_slots(
    reached: dict[str, set[int]], names: list[str], cotangents: Sequence[Tensor | None]
) -> set[int]:
    """The others get None and not zeros, with which an optimiser would still decay a weight."""
    used = (name for name, x in zip(names, cotangents, strict=True) if x is not None)
    return set[int]().union(*(reached.get(name, ()) for name in used))


def _aligned(value: Any) -> Any:
    """Inductor's GPU code loads 16 bytes at once, and a view may start anywhere."""
    if not isinstance(value, Tensor) or value.data_ptr() % 16 == 0:
        return value
    return clone_preserve_strides(value)


@cache
def _toolchain(device: torch.device) -> str:
    """What the generated code depends on, besides the traced operations."""
    own = source_of("compiler", "_torch")
    build = (torch.__version__, torch.version.git_version, torch.backends.cpu.get_cpu_capability())
    if device.type != "cuda":
        return repr((own, build))
    gpu = torch.cuda.get_device_properties(device)
    return repr((own, build, gpu.name, gpu.multi_processor_count, version("triton")))


def _key(inputs: Inputs, stress: bool, sizes: Sizes) -> str:
    with stage("looking for the model's graph in the cache"):
        operations = fingerprint(inputs, stress, sizes)
    parts = (_toolchain(inputs.device), torch.get_num_threads(), sizes, operations)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _artefact(key: str, inputs: Inputs, stress: bool, sizes: Sizes) -> dict[str, Any]:
    def write(path: Path) -> None:
        announce_build("a compiled graph")
        from forcebench._torch.inductor import compile_graphs  # seconds of imports

        traced = partial(trace, inputs, stress, sizes)
        outputs = len(output_names(stress, inputs.model))
        torch.save(compile_graphs(traced, inputs.device, len(inputs.tensors), outputs, stage), path)

    return torch.load(cached_file(f"graphs/{key}.pt", write), weights_only=True)


def _kept_library(source: str, write: Callable[[Path], object]) -> Path:
    parts = (source, toolchain(), inductor_target(), _toolchain(torch.device("cpu")), sys.version)
    key = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
    return cached_file(f"graphs/{key}.so", stage("building the graph's loops")(write))
