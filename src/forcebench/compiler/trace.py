"""One graph of energy, forces and their vector-Jacobian product, traced through real autograd.

Differentiating a trace of the forces goes wrong: it holds `detach` nodes both where autograd saved
an output and where the author meant one (pytorch/pytorch#175477). Here autograd takes both
derivatives while it is being traced, so the graph is never differentiated again.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import LocalSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from forcebench.compiler.inputs import Inputs
from forcebench.compiler.plain_layers import PlainLayers
from forcebench.compiler.untraceable import explained

Sizes = dict[str, int]


def output_names(stress: bool) -> list[str]:
    return ["energy", "forces", *(["stress"] if stress else [])]


def actual_sizes(inputs: Inputs) -> Sizes:
    return sizes_by_name(inputs.tensors, inputs.axes())


def sizes_by_name(tensors: list[Tensor], axes: list[tuple[str | None, ...]]) -> Sizes:
    return {
        name: size
        for tensor, names in zip(tensors, axes, strict=True)
        for name, size in zip(names, tensor.shape, strict=True)
        if name is not None
    }


def typical_sizes(actual: Sizes) -> Sizes:
    """Stand-ins that keep only which sizes are equal, 0 or 1.

    The compiled code, and with it the speed and the cache key, is then the same whichever batch
    came first.
    """
    distinct = dict.fromkeys(size for size in actual.values() if size > 1)
    stand_in = {size: 5000 + 14 * place for place, size in enumerate(distinct)}
    return {name: stand_in.get(size, size) for name, size in actual.items()}


def placeholders(inputs: Inputs, stress: bool, sizes: dict[str, Any]) -> list[Tensor]:
    """Empty tensors for the inputs, then for the outputs' cotangents if there is a backward."""
    tensors = [
        torch.empty(
            [
                fixed if name is None else sizes[name]
                for name, fixed in zip(axes, like.shape, strict=True)
            ],
            dtype=like.dtype,
            device=like.device,
        )
        for like, axes in zip(inputs.tensors, inputs.axes(), strict=True)
    ]
    if inputs.differentiated:
        positions, cell = tensors[len(inputs.state) + 2 : len(inputs.state) + 4]
        shapes = {"energy": cell.shape[:1], "forces": positions.shape, "stress": cell.shape}
        tensors += [positions.new_empty(shapes[name]) for name in output_names(stress)]
    return tensors


def _joint(
    inputs: Inputs, stress: bool, updated: list[int], *tensors: Tensor
) -> list[Tensor | None]:
    """The outputs, the buffers that the model changes, then each differentiated input's gradient.

    The slots of those buffers are added to `updated`.
    """
    primals, cotangents = list(tensors[: len(inputs.tensors)]), tensors[len(inputs.tensors) :]
    for slot in inputs.differentiated:
        primals[slot] = primals[slot].detach().requires_grad_()
    before = [(x, x._version) for x in primals[: len(inputs.state)]]
    with torch.set_grad_enabled(bool(cotangents)), explained(), PlainLayers():
        named = inputs.evaluate(primals, stress)
    updated += [n for n, (x, age) in enumerate(before) if primals[n] is not x or x._version != age]
    outputs = [named[name] for name in output_names(stress)]
    gradients: tuple[Tensor | None, ...] = ()
    if cotangents:
        live = [slot for slot, output in enumerate(outputs) if output.requires_grad]
        gradients = torch.autograd.grad(
            [outputs[slot] for slot in live],
            [primals[slot] for slot in inputs.differentiated],
            [cotangents[slot] for slot in live],
            allow_unused=True,
        )
    results = (*outputs, *(primals[slot] for slot in updated), *gradients)
    return [None if x is None else x.detach().contiguous() for x in results]


def _on_this_thread() -> Any:
    """A tracer's state belongs to its thread, and a GPU's backward pass would run on another."""
    return torch.autograd.set_multithreading_enabled(False)


class _Digest(TorchDispatchMode):
    """Hashes every operation with its arguments, and the values of tensors that are not inputs."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.hash = hashlib.sha256()
        self._numbers: dict[Tensor, int] = {}
        self.note(inputs)

    def note(self, values: Any) -> None:
        self.hash.update(repr(tree_map_only(Tensor, self._describe, values)).encode())

    def _describe(self, tensor: Tensor) -> str:
        if tensor not in self._numbers and type(tensor) in (Tensor, torch.nn.Parameter):
            with torch.utils._python_dispatch._disable_current_modes():
                self.hash.update(repr(tensor.tolist()).encode())
        number = self._numbers.setdefault(tensor, len(self._numbers))
        return f"{number} {tensor.dtype} {tensor.device} {tensor.shape}"

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.namespace != "prim":
            self.note((func, args, kwargs, result))
        return result


def fingerprint(inputs: Inputs, stress: bool, sizes: Sizes) -> str:
    """Names what a trace would hold, in a small part of its time: no symbols and no graph."""
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):
        tensors = placeholders(inputs, stress, sizes)
        with _Digest(tensors) as digest, _on_this_thread():
            digest.note(_joint(inputs, stress, [], *tensors))
    return digest.hash.hexdigest()


@dataclass(frozen=True)
class Trace:
    graph: GraphModule
    fake_mode: FakeTensorMode
    symbols: dict[str, Any]
    updated: list[int]

    def guard(self) -> str:
        """A Python condition on `L[axis name]` under which the graph holds.

        Compiling adds assumptions of its own, so ask afterwards.
        """
        shape_env = self.fake_mode.shape_env
        assert shape_env is not None
        varying = {name: s for name, s in self.symbols.items() if isinstance(s, torch.SymInt)}
        conditions = shape_env.produce_guards(
            list(varying.values()), [LocalSource(name) for name in varying], ignore_static=False
        )
        conditions += [f"L[{n!r}] == {s}" for n, s in self.symbols.items() if n not in varying]
        return " and ".join(f"({condition})" for condition in conditions)


def trace(
    inputs: Inputs,
    stress: bool,
    sizes: Sizes,
    decompositions: dict[Any, Any],
    symbolic: bool = True,
) -> Trace:
    # Without duck shaping, axes that happen to be equal still get symbols of their own.
    shape_env = ShapeEnv(duck_shape=False)

    def symbol(name: str, size: int) -> Any:
        source = LocalSource(name)
        expression = shape_env.create_symbol(size, source, DimDynamic.DYNAMIC)
        if isinstance(expression, sympy.Integer):
            return size
        return shape_env.create_symintnode(expression, hint=size, source=source)

    symbols = {name: symbol(name, size) if symbolic else size for name, size in sizes.items()}
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=shape_env)
    updated: list[int] = []
    with fake_mode, enable_python_dispatcher(), _on_this_thread():
        functional = dispatch_functionalize(
            lambda *tensors: _joint(inputs, stress, updated, *tensors), FunctionalTensorMode()
        )
        tracer = make_fx(lambda *tensors: functional(*tensors), decompositions)
        graph = tracer(*placeholders(inputs, stress, symbols))
    graph.graph.eliminate_dead_code()
    return Trace(graph, fake_mode, symbols, updated)
