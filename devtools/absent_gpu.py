"""Fake CUDA tensors, and Inductor's code for an H100 that is not there.

Autograd needs a real device, so a step is traced or run on the CPU, and only its ops are moved.
Inductor has no entry that writes code and does not load it:
github.com/pytorch/pytorch/blob/v2.13.0/torch/_inductor/graph.py
"""

import ast
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import torch
from torch import Tensor

from forcebench._torch import private_names
from forcebench._torch.tracing import Trace

with private_names():
    from torch._inductor import config
    from torch._inductor.runtime.hints import DeviceProperties
    from torch._subclasses.fake_tensor import (
        DataDependentOutputException,
        DynamicOutputShapeException,
        FakeTensor,
        FakeTensorMode,
    )
    from torch.utils._python_dispatch import _disable_current_modes
    from torch.utils._pytree import tree_map

    aten = torch.ops.aten
    # Besides the views.
    LAUNCH_NOTHING = {aten._unsafe_view, aten.empty, aten.empty_like, aten.empty_strided}
    LAUNCH_NOTHING |= {aten.new_empty, aten.new_empty_strided, aten.lift_fresh}
    _reinterpret = torch.ops.inductor._reinterpret_tensor

CUDA = torch.device("cuda", 0)
# What a fake tensor raises where a real one would make the host wait for a value.
NEEDS_VALUES = (DataDependentOutputException, DynamicOutputShapeException)
# A CPU build cannot select a CUDA device, not even for a fake tensor:
# github.com/pytorch/pytorch/blob/v2.13.0/c10/core/impl/DeviceGuardImplInterface.h
DEVICE_GUARD = """
#include <c10/core/impl/FakeGuardImpl.h>
extern "C" void pretend(bool on) {
    static auto* guard = new c10::impl::FakeGuardImpl<c10::kCUDA>;
    c10::impl::device_guard_impl_registry[int(c10::kCUDA)].store(on ? guard : nullptr);
}
"""
_H100 = DeviceProperties("cuda", 0, 132, 90, 9, 65536, 2048, 1024, 32)


def faked(values: Any, mode: FakeTensorMode) -> Any:
    """With each tensor and device on CUDA."""

    def moved(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return CUDA if isinstance(x, torch.device) else x
        with _disable_current_modes():
            meta = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
        return FakeTensor(mode, meta, CUDA)

    return tree_map(moved, values)


@private_names()
def on_fake_cuda(trace: Trace) -> Trace:
    for node in trace.graph.graph.nodes:
        node.kwargs = faked(dict(node.kwargs), trace.fake_mode)
        node.meta.pop("tensor_meta", None)
        if "val" in node.meta:
            node.meta["val"] = faked(node.meta["val"], trace.fake_mode)
    trace.graph.recompile()
    return trace


@contextmanager
def writing_for_an_h100() -> Iterator[None]:
    properties = SimpleNamespace(**_H100._asdict(), minor=0, name="H100", total_memory=80 * 2**30)

    def unloaded(key: str, path: str, **_: Any) -> Any:
        return MagicMock(__file__=path, key=key)

    answers = {
        "torch.cuda.get_device_properties": lambda *_: properties,
        "torch.cuda.get_device_capability": lambda *_: (9, 0),
        "torch._inductor.runtime.hints.DeviceProperties.create": lambda *_: _H100,
        "torch._inductor.scheduler.has_triton": lambda: True,
        "torch.utils._triton.triton_hash_with_backend": lambda: "absent",
        "torch._inductor.codecache.PyCodeCache.load_by_key_path": unloaded,
    }
    with private_names(), ExitStack() as patches, config.patch(compile_threads=1):
        for name, answer in answers.items():
            patches.enter_context(patch(name, answer))
        yield


def dry_run(source: str, arguments: list[Any], launched: Callable[..., None]) -> list[Any]:
    """Calls Inductor's code on fake tensors. `launched` stands for each of its own kernels."""
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    call = next(node for node in functions if node.name == "call")
    names: dict[str, Any] = {}
    for name in (node.id for node in ast.walk(call) if isinstance(node, ast.Name)):
        if name.startswith(("assert_", "get_raw_stream")):
            names[name] = lambda *_: None
        elif name.startswith("triton_"):
            names[name] = SimpleNamespace(run=launched)
    names |= {
        "torch": SimpleNamespace(**vars(torch) | {"cuda": MagicMock()}),
        **{"math": math, "aten": aten, "device": torch.device, "extern_kernels": torch},
        "copy_if_misaligned": lambda x: x,
        "reinterpret_tensor": _reinterpret,
        "empty_strided_cuda": lambda *x: torch.empty_strided(*x[:2], dtype=x[2], device=CUDA),
    }
    exec(ast.unparse(call), names)
    return list(names["call"](*[None] * (len(call.args.args) - 1), arguments))
