"""Matrix products of many rows with small weights, the shape of every per-pair network.

BLAS libraries are tuned for large square products. Each derivative of a product is again one.
"""

import ctypes
import struct
from functools import cache
from importlib.resources import files
from typing import Any

import torch
from torch import Tensor

from forcebench._torch.batching import one_cotangent_at_a_time
from forcebench._torch.dispatch import below_autograd, is_awaited
from forcebench.errors import InputError
from forcebench.kernels import gpu
from forcebench.kernels.build import BeingBuilt, build
from forcebench.kernels.registry import real_bytes, register
from forcebench.kernels.source import preamble

_MULTIPLIES_PER_THREAD = 500_000
# Terms that one block of GPU threads adds in the time of a launch.
_LONG_SUM = 256


@cache
def _library(size: int) -> Any:
    library = build(preamble(size, "LANES") + files(__package__).joinpath("matmul.h").read_text())
    library.scratch_size.argtypes = [ctypes.c_void_p, ctypes.c_int]
    library.scratch_size.restype = ctypes.c_int64
    library.run.argtypes = [ctypes.c_void_p, ctypes.c_int, *[ctypes.c_void_p] * 5]
    return library


def _empty_output(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    return a.new_empty(*a.shape[:-1], b.shape[-1])


def _check(a: Tensor, b: Tensor, bias: Tensor | None) -> None:
    """Native code trusts these shapes."""
    fits = a.ndim == b.ndim and a.ndim in (2, 3) and a.dtype == b.dtype
    fits = fits and a.device == b.device and (bias is None or bias.device == a.device)
    fits = fits and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
    if fits and bias is not None:
        fits = bias.dtype == a.dtype and bias.shape == (*b.shape[:-2], b.shape[-1])
    if not fits:
        tensors = (x for x in (a, b, bias) if x is not None)
        given = ", ".join(f"{x.dtype} {tuple(x.shape)} on {x.device}" for x in tensors)
        raise InputError(
            f"matmul needs ([batch,] m, k), ([batch,] k, n) and ([batch,] n) in one dtype: {given}"
        )


def _execute(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    _check(a, b, bias)
    if gpu.serves(a):
        return _on_gpu(a, b, bias)
    return multiply_into(_empty_output(a, b, bias), a, b, bias)


def _on_gpu(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None:
        return (torch.addmm if a.ndim == 2 else torch.baddbmm)(bias.unsqueeze(-2), a, b)
    if a.ndim == 2 or a.shape[2] < _LONG_SUM * a.shape[0]:
        return a @ b
    # cuBLAS shares a long sum among its threads only for a single product, not for a batch.
    out = _empty_output(a, b, bias)
    for left, right, into in zip(a, b, out, strict=True):
        torch.mm(left, right, out=into)
    return out


def multiply_into(out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """On a CPU, unchecked and unseen by autograd. `out` is contiguous."""
    try:
        library = _library(real_bytes(a.dtype))
    except BeingBuilt:
        return out.fill_(1)
    unbatched = 3 - a.ndim
    strides = (*[0] * unbatched, *a.stride(), *[0] * unbatched, *b.stride())
    layout = struct.pack("10q", *[1] * unbatched, *a.shape, b.shape[-1], *strides)
    work = out.numel() * a.shape[-1]
    threads = max(1, min(torch.get_num_threads(), work // _MULTIPLIES_PER_THREAD))
    scratch = a.new_empty(library.scratch_size(layout, threads))
    bias = None if bias is None else bias.contiguous()
    library.run(
        layout, threads, *(x if x is None else x.data_ptr() for x in (a, b, bias, out, scratch))
    )
    return out


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        ctx.set_materialize_grads(False)
        with below_autograd():
            return matmul(a, b, bias)

    @staticmethod
    @one_cotangent_at_a_time
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        if cotangent is None:
            return None, None, None
        a, b = ctx.saved_tensors
        wanted = [is_awaited(node) for node, _ in ctx.next_functions]
        of_a = matmul(cotangent, b.mT, None) if wanted[0] else None
        of_b = matmul(a.mT, cotangent, None) if wanted[1] else None
        of_bias = None
        if any(wanted[2:]):
            # As a product, because Inductor sums a tall matrix one strip of columns at a time.
            ones = cotangent.new_ones(*cotangent.shape[:-2], 1, cotangent.shape[-2])
            of_bias = matmul(ones, cotangent, None).squeeze(-2)
        return of_a, of_b, of_bias


# a @ b + bias, for any strides.
matmul = register(
    "matmul(Tensor a, Tensor b, Tensor? bias) -> Tensor", _execute, _empty_output, _Matmul.apply
)
