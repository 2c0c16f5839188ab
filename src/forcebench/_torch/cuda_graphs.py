"""Captures that share their memory, and that leave the process sound when one fails."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from forcebench._torch import private_names

_NON_BLOCKING = 1
# Torch's allocators may still point at a graph whose capture broke.
_broken: list[torch.cuda.CUDAGraph] = []


class GraphPool:
    """One memory pool and one stream. A replay of any of its graphs overwrites the others' tensors.

    `holder` names the call whose intermediate values are in the pool now.
    """

    def __init__(self) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), _unshared_stream()
        self.device = self._stream.device
        self.holder: object = None

    @contextmanager
    def capture(self) -> Iterator[torch.cuda.CUDAGraph]:
        gc.collect()  # freeing an older graph in the middle of a capture would end it
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # a capture cannot free what the warm-up has left cached
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream), torch.autograd.set_multithreading_enabled(False):
            # A loader's thread may go on pinning memory meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                yield graph
            except BaseException:
                self._abandon(graph)
                raise
            graph.capture_end()

    def _abandon(self, graph: torch.cuda.CUDAGraph) -> None:
        """After an op that CUDA refused, `capture_end` raises before it has tidied up:
        github.com/pytorch/pytorch/blob/v2.11.0/aten/src/ATen/cuda/CUDAGraph.cpp
        """
        try:
            graph.capture_end()
        except RuntimeError:
            _broken.append(graph)
            device = torch.cuda.current_device()
            with private_names(), suppress(RuntimeError):  # later releases do this themselves
                torch._C._cuda_endAllocateToPool(device, self._pool)
                torch._C._cuda_releasePool(device, self._pool)
            # Only a capture that ends well takes the random generator out of its capturing state.
            _broken.append(empty := torch.cuda.CUDAGraph())
            empty.capture_begin(capture_error_mode="thread_local")
            torch.zeros(1, device=device)
            empty.capture_end()
        self._pool, self._stream = torch.cuda.graph_pool_handle(), _unshared_stream()


def _unshared_stream() -> torch.cuda.Stream:
    """Torch deals out the same 32 streams again, and a graph's end frees its stream's cuBLAS
    workspace: github.com/pytorch/pytorch/issues/193402. On a stream that runs nothing but one
    pool's captures, that workspace lies in the pool, which outlives all of them.
    """
    torch.cuda.synchronize()  # makes the device's context current for the driver
    handle = ctypes.c_void_p()
    if code := ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(handle), _NON_BLOCKING):
        raise RuntimeError(f"the CUDA driver gave no stream, but error {code}")
    return torch.cuda.ExternalStream(handle.value)
