"""Runs a program on a CUDA device, as a Triton kernel."""

import hashlib
import runpy
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from forcebench._torch.dispatch import zero_each
from forcebench.core.cache import cached_file
from forcebench.errors import Unavailable
from forcebench.kernels.program import OWN_ROW, Program
from forcebench.kernels.registry import real_bytes
from forcebench.kernels.triton_source import accumulated, generate, tile_for

# `debug` keeps the assertion on indices, and would also check every sum of integers.
OPTIONS = {"debug": True, "sanitize_overflow": False, "enable_fp_fusion": True}


def serves(tensor: Tensor) -> bool:
    """Every choice of a GPU path asks here, so that Triton's interpreter can test them all."""
    return tensor.is_cuda


class Kernel:
    def __init__(self, program: Program, real_bytes: int, channels: int) -> None:
        self.tile = tile_for(program, channels)
        self.function = _load(generate(program, real_bytes, channels, self.tile))
        self._columns = -(-channels // self.tile.channels)
        self._zeroed = accumulated(program, channels, self.tile)
        # For the item's own row and then for each index, the tensors that it addresses.
        self._addressed = [
            [slot for slot, tensors in enumerate(program.addressed_by) if tensor in tensors]
            for tensor in range(OWN_ROW.tensor, len(program.index_widths))
        ]

    def __call__(
        self, items: int, inputs: list[Tensor], indices: list[Tensor], outputs: list[Tensor]
    ) -> None:
        tensors = inputs + outputs
        own, *limits = (
            min([tensors[slot].shape[0] for slot in slots], default=items)
            for slots in self._addressed
        )
        if own < items:
            raise IndexError("a kernel's index points outside its tensor")
        if zeroed := [y for y, zero in zip(outputs, self._zeroed, strict=True) if zero]:
            zero_each(zeroed)
        if items:
            grid = (-(-items // self.tile.items), self._columns)
            with torch.cuda.device_of(inputs[0]):
                self.function[grid](
                    *tensors, *indices, *limits, items, num_warps=self.tile.warps, **OPTIONS
                )


def launch(
    program: Program,
    items: int,
    channels: int,
    inputs: list[Tensor],
    indices: list[Tensor],
    outputs: list[Tensor],
) -> None:
    kernel_for(program, real_bytes(inputs[0].dtype), channels)(items, inputs, indices, outputs)


kernel_for = cache(Kernel)


def _load(source: str) -> Any:
    """Triton reads a kernel's source from its file."""
    if not find_spec("triton"):
        raise Unavailable("the GPU kernels need Triton, which a CUDA build of torch brings along")
    name = f"kernels/{hashlib.sha256(source.encode()).hexdigest()[:32]}.py"
    path = cached_file(name, lambda partial: partial.write_text(source))
    return runpy.run_path(str(path), run_name="forcebench_kernel")["kernel"]
