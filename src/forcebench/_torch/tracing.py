"""Tracing through real autograd, on stand-in tensors whose sizes are symbols.

The public `torch.compile` has no double backward: github.com/pytorch/pytorch/issues/91469
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import GraphModule

from forcebench._torch import private_names

with private_names():
    from torch._decomp import core_aten_decompositions, get_decompositions
    from torch._dispatch.python import enable_python_dispatcher
    from torch._dynamo import config as _dynamo_config
    from torch._dynamo.source import LocalSource
    from torch._dynamo.utils import counters
    from torch._inductor import aoti_compile_and_package, aoti_load_package
    from torch._inductor.utils import clone_preserve_strides
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv
    from torch.fx.experimental.symbolic_shapes import is_concrete_int as is_concrete_int
    from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
    from torch.utils._pytree import tree_map_only

    UNSAFE_INDEX_PUT = torch.ops.aten._unsafe_index_put.default


def dynamo_settings(**settings: Any) -> Any:
    """For a package's recipe. `torch.compiler.config` has only some of them."""
    return _dynamo_config.patch(**settings)


def dynamo_graphs() -> int:
    return counters["stats"]["unique_graphs"]


def holds(guard: Any, sizes: dict[str, int]) -> bool:
    return eval(guard, dict(SYMPY_INTERP), {"L": sizes})


def _on_this_thread() -> Any:
    """A tracer's state belongs to its thread, and a GPU's backward pass would run on another."""
    return torch.autograd.set_multithreading_enabled(False)


class _Digest(TorchDispatchMode):
    """Hashes every operation with its arguments, and the values of tensors that are not inputs."""

    def __init__(self, inputs: list[Tensor], constant: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._constant = constant
        self.hash = hashlib.sha256()
        self._numbers: dict[Tensor, int] = {}
        self.note(inputs)

    def note(self, values: Any) -> None:
        self.hash.update(repr(tree_map_only(Tensor, self._describe, values)).encode())

    def _describe(self, tensor: Tensor) -> str:
        if tensor not in self._numbers and type(tensor) in (Tensor, torch.nn.Parameter):
            self._constant(tensor)
            with _disable_current_modes():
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


@private_names()
def digest_of(
    function: Callable[..., Any],
    examples: Callable[[], list[Tensor]],
    constant: Callable[[Tensor], None],
) -> str:
    """`constant` is told of each real tensor whose values a trace would hold."""
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):
        tensors = examples()
        with _Digest(tensors, constant) as digest, _on_this_thread():
            digest.note(function(*tensors))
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
        return _guard(self.fake_mode, self.symbols)


def _guard(fake_mode: FakeTensorMode, symbols: dict[str, Any]) -> str:
    shape_env = fake_mode.shape_env
    assert shape_env is not None
    varying = {name: s for name, s in symbols.items() if isinstance(s, torch.SymInt)}
    conditions = shape_env.produce_guards(
        list(varying.values()), [LocalSource(name) for name in varying], ignore_static=False
    )
    conditions += [f"L[{n!r}] == {s}" for n, s in symbols.items() if n not in varying]
    return " and ".join(f"({condition})" for condition in conditions)


def _symbols(sizes: dict[str, int], symbolic: bool) -> tuple[FakeTensorMode, dict[str, Any]]:
    # Without duck shaping, axes that happen to be equal still get symbols of their own.
    shape_env = ShapeEnv(duck_shape=False)

    def symbol(name: str, size: int) -> Any:
        source = LocalSource(name)
        expression = shape_env.create_symbol(size, source, DimDynamic.DYNAMIC)
        if isinstance(expression, sympy.Integer):
            return size
        return shape_env.create_symintnode(expression, hint=size, source=source)

    symbols = {name: symbol(name, size) if symbolic else size for name, size in sizes.items()}
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=shape_env), symbols


@private_names()
def assumptions_of(
    function: Callable[..., Any],
    examples: Callable[[dict[str, Any]], list[Tensor]],
    sizes: dict[str, int],
) -> str:
    """What `function` asks about the sizes, and the numbers that it makes of them."""
    fake_mode, symbols = _symbols(sizes, symbolic=True)
    with fake_mode, enable_python_dispatcher(), _on_this_thread():
        tensors = examples(symbols)
        with _Digest(tensors, lambda _: None) as digest:
            function(*tensors)
    return _guard(fake_mode, symbols) + digest.hash.hexdigest()


@private_names()
def graph_of(
    function: Callable[..., Any],
    examples: Callable[[dict[str, Any]], list[Tensor]],
    sizes: dict[str, int],
    decompositions: dict[Any, Any],
    symbolic: bool,
) -> tuple[GraphModule, FakeTensorMode, dict[str, Any]]:
    fake_mode, symbols = _symbols(sizes, symbolic)
    with fake_mode, enable_python_dispatcher(), _on_this_thread():
        functional = dispatch_functionalize(function, FunctionalTensorMode())
        graph = make_fx(lambda *tensors: functional(*tensors), decompositions)(*examples(symbols))
    graph.graph.eliminate_dead_code()
    return graph, fake_mode, symbols
