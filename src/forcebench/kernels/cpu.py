"""Runs a program on the host, as generated C++."""

import ctypes
from functools import cache
from typing import Any

import torch
from torch import Tensor

from forcebench.kernels.build import build
from forcebench.kernels.program import Program
from forcebench.kernels.registry import real_bytes
from forcebench.kernels.source import generate

_OPERATIONS_PER_THREAD = 100_000


@cache
def _entry_point(program: Program, real_bytes: int, channels: int) -> Any:
    entry = build(generate(program, real_bytes, channels)).run
    entry.argtypes = [ctypes.c_int64, ctypes.c_int, *[ctypes.c_void_p] * 4]
    return entry


def _array(values: list[int]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


def launch(
    program: Program,
    items: int,
    channels: int,
    inputs: list[Tensor],
    indices: list[Tensor],
    outputs: list[Tensor],
) -> None:
    entry = _entry_point(program, real_bytes(inputs[0].dtype), channels)
    work = items * channels * len(program.nodes)
    threads = max(1, min(torch.get_num_threads(), work // _OPERATIONS_PER_THREAD))
    copies = [
        y.new_empty((threads - 1) * y.numel()) if summed and threads > 1 else y
        for y, summed in zip(outputs, program.summed, strict=True)
    ]
    tensors = inputs + outputs
    if entry(
        items,
        threads,
        _array([x.data_ptr() for x in tensors]),
        _array([x.shape[0] for x in tensors]),
        _array([index.data_ptr() for index in indices]),
        _array([copy.data_ptr() for copy in copies]),
    ):
        raise IndexError("a kernel's index points outside its tensor")
