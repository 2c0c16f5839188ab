"""The one custom op that runs every program, and whose backward calls itself."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from forcebench.errors import Unsupported
from forcebench.kernels.build import build
from forcebench.kernels.program import Operand, Program, derivative
from forcebench.kernels.source import generate

# An op's arguments cannot hold a program, so it gets the program's content hash.
_PROGRAMS: dict[str, Program] = {}
_OPERATIONS_PER_THREAD = 100_000


def run(
    program: Program,
    inputs: Sequence[Tensor],
    indices: Sequence[Tensor],
    rows: Sequence[int],
) -> list[Tensor]:
    """The program's outputs, with `rows` rows each.

    There is one item per row of the indices or, without any, per row of the first input.
    """
    if torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        # Forward mode through a custom op would give zeros without a word.
        raise Unsupported("native kernels work under autograd, not forward mode or torch.func")
    shapes = [x.shape for x, kind in zip(inputs, program.inputs, strict=True) if kind.channelled]
    channels = int(shapes[0][-1]) if shapes else 1
    return _call(program, inputs, indices, [(indices or inputs)[0].shape[0], *rows], channels)


def _call(
    program: Program,
    inputs: Sequence[Tensor],
    indices: Sequence[Tensor],
    sizes: list[int],
    channels: int,
) -> list[Tensor]:
    _PROGRAMS.setdefault(program.key, program)
    # Made contiguous out here too, where a compiler can fuse the copy with its neighbours.
    return kernel(program.key, [x.contiguous() for x in inputs], list(indices), sizes, channels)


def _shape(operand: Operand, rows: int, channels: int) -> tuple[int, ...]:
    return (rows, operand.components, *([channels] if operand.channelled else []))


def _empty_outputs(
    key: str, inputs: list[Tensor], indices: list[Tensor], sizes: list[int], channels: int
) -> list[Tensor]:
    outputs = zip(_PROGRAMS[key].outputs, sizes[1:], strict=True)
    return [inputs[0].new_empty(_shape(operand, rows, channels)) for operand, rows in outputs]


@cache
def _entry_point(program: Program, real_bytes: int, channels: int) -> Any:
    entry = build(generate(program, real_bytes, channels)).run
    entry.argtypes = [ctypes.c_int64, ctypes.c_int, *[ctypes.c_void_p] * 4]
    return entry


def _check(
    program: Program, inputs: list[Tensor], indices: list[Tensor], items: int, channels: int
) -> None:
    """Native code trusts these shapes. It checks the values of the indices itself."""
    dtype = inputs[0].dtype
    if dtype not in (torch.float32, torch.float64):
        raise Unsupported(f"native kernels take float32 or float64, not {dtype}")
    for slot, (x, operand) in enumerate(zip(inputs, program.inputs, strict=True)):
        shape = _shape(operand, len(x), channels)
        if x.shape != shape or x.dtype != dtype:
            raise ValueError(
                f"kernel input {slot} must be {dtype} of shape {shape}, "
                f"but is {x.dtype} of shape {tuple(x.shape)}"
            )
    for slot, (index, width) in enumerate(zip(indices, program.index_widths, strict=True)):
        if index.dtype != torch.int64 or index.numel() != items * width:
            raise ValueError(
                f"kernel index {slot} must be int64 with {items} x {width} entries, "
                f"but is {index.dtype} of shape {tuple(index.shape)}"
            )


def _array(values: list[int]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


@torch.library.custom_op("forcebench::kernel", mutates_args=(), device_types="cpu")
def kernel(
    key: str, inputs: list[Tensor], indices: list[Tensor], sizes: list[int], channels: int
) -> list[Tensor]:
    """`sizes` holds the number of items, then the number of rows of each output."""
    program, items = _PROGRAMS[key], sizes[0]
    _check(program, inputs, indices, items, channels)
    outputs = _empty_outputs(key, inputs, indices, sizes, channels)
    if any(not s and len(y) != items for y, s in zip(outputs, program.summed, strict=True)):
        raise ValueError(f"an output that each item writes needs {items} rows, not {sizes[1:]}")
    work = items * channels * len(program.nodes)
    threads = max(1, min(torch.get_num_threads(), work // _OPERATIONS_PER_THREAD))
    copies = [
        y.new_empty((threads - 1) * y.numel() * summed)
        for y, summed in zip(outputs, program.summed, strict=True)
    ]
    tensors = [x.contiguous() for x in inputs] + outputs
    indices = [index.contiguous() for index in indices]
    if _entry_point(program, inputs[0].element_size(), channels)(
        items,
        threads,
        _array([x.data_ptr() for x in tensors]),
        _array([len(x) for x in tensors]),
        _array([index.data_ptr() for index in indices]),
        _array([copy.data_ptr() for copy in copies]),
    ):
        raise IndexError("a kernel's index points outside its tensor")
    return outputs


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.key, tensors, indices, sizes, ctx.channels = inputs
    ctx.items = sizes[0]
    ctx.save_for_backward(*tensors, *indices)
    ctx.set_materialize_grads(False)


def _is_awaited(node: Any) -> bool:
    """Whether this backward pass leads anywhere through `node`: forces need no weight gradients."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)  # type: ignore[attr-defined]
    except RuntimeError:  # raised for a leaf that autograd.grad was asked for
        return True


def _backward(ctx: Any, cotangents: list[Tensor | None]) -> tuple[Any, ...]:
    program = _PROGRAMS[ctx.key]
    count = len(program.inputs)
    saved = ctx.saved_tensors
    inputs, indices = saved[:count], saved[count:]
    read = {place.operand for place in program.loads}
    wanted = tuple(slot for slot in sorted(read) if _is_awaited(ctx.next_functions[slot][0]))
    seeds = {slot: seed for slot, seed in enumerate(cotangents) if seed is not None}
    gradients: list[Tensor | None] = [None] * count
    if wanted and seeds:
        sizes = [ctx.items, *(inputs[slot].shape[0] for slot in wanted)]
        backward = derivative(program, wanted, tuple(seeds))
        results = _call(backward, [*inputs, *seeds.values()], indices, sizes, ctx.channels)
        for slot, result in zip(wanted, results, strict=True):
            gradients[slot] = result
    return None, gradients, [None] * len(indices), None, None


kernel.register_fake(_empty_outputs)
kernel.register_autograd(_backward, setup_context=_save)
