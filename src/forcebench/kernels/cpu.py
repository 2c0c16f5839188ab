"""Runs a program on the host, as generated C++."""

import ctypes
from array import array
from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from forcebench.kernels.build import BeingBuilt, build
from forcebench.kernels.program import OWN_ROW, Program
from forcebench.kernels.registry import real_bytes
from forcebench.kernels.schedule import Kind, Layout, layouts
from forcebench.kernels.source import generate

_OPERATIONS_PER_THREAD = 100_000
# Two threads may both compute a pair whose atoms they share. That pays once their private copies
# would hold more rows than this for each item.
_COPIED_ROWS = 0.5
_ROWS_PER_OWNER = 8  # with fewer, the threads' shares are too uneven


@cache
def _entry_point(program: Program, real_bytes: int, channels: int) -> Any:
    entry = build(generate(program, real_bytes, channels)).run
    entry.argtypes = [ctypes.c_int64, ctypes.c_int, ctypes.c_int64, *[ctypes.c_void_p] * 5]
    return entry


def _array(values: Iterable[int]) -> bytes:
    return array("q", values).tobytes()


@cache
def _groupable(program: Program) -> tuple[Layout, ...]:
    """A row without channels is too narrow for its copies to matter."""
    return tuple(
        layout
        for layout in layouts(program, scatter=True)
        if layout.kind is Kind.GROUPED
        and OWN_ROW.tensor not in layout.tensors
        and all(program.outputs[slot].channelled for slot in layout.outputs)
        and all(program.index_widths[tensor] == 1 for tensor in layout.tensors)
        and layout.tensors
    )


def grouped_outputs(program: Program, items: int, threads: int, rows: list[int]) -> tuple[int, ...]:
    """Those whose rows the threads share out among themselves, in place of the items."""
    for layout in _groupable(program):
        fewest = min(rows[slot] for slot in layout.outputs)
        if fewest >= _ROWS_PER_OWNER * threads and (threads - 1) * fewest > _COPIED_ROWS * items:
            return layout.outputs
    return ()


def launch(
    program: Program,
    items: int,
    channels: int,
    inputs: list[Tensor],
    indices: list[Tensor],
    outputs: list[Tensor],
) -> None:
    try:
        entry = _entry_point(program, real_bytes(inputs[0].dtype), channels)
    except BeingBuilt:
        for y in outputs:
            y.fill_(1)
        return
    work = items * channels * len(program.nodes)
    threads = max(1, min(torch.get_num_threads(), work // _OPERATIONS_PER_THREAD))
    grouped = grouped_outputs(program, items, threads, [y.shape[0] for y in outputs])
    copies = [
        y.new_empty((threads - 1) * y.numel()) if summed and threads > 1 and n not in grouped else y
        for n, (y, summed) in enumerate(zip(outputs, program.summed, strict=True))
    ]
    spare = outputs[0]
    if grouped:
        spare = spare.new_zeros(threads * max(y.shape[1:].numel() for y in outputs))
    tensors = inputs + outputs
    if entry(
        items,
        threads,
        sum(1 << slot for slot in grouped),
        _array(map(Tensor.data_ptr, tensors)),
        _array([x.shape[0] for x in tensors]),
        _array(map(Tensor.data_ptr, indices)),
        _array(map(Tensor.data_ptr, copies)),
        spare.data_ptr(),
    ):
        raise IndexError("a kernel's index points outside its tensor")
