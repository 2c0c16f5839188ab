"""The first visible NVIDIA GPU."""

from collections.abc import Callable
from typing import Any

import torch

from forcebench.errors import Unavailable
from forcebench.preparing import Prepared
from forcebench.preparing.replay import Replayed
from forcebench.strategies import Strategy
from forcebench.targets import Target, Usage
from forcebench.targets.cpu import host_hardware
from forcebench.targets.events import profiled_usage
from forcebench.tasks import Task


class Cuda(Target):
    """`tf32` rounds the factors of float32 products to 10 bits. `graphs` replays CUDA graphs."""

    device = torch.device("cuda")
    matmul_size = 8192

    def __init__(self, tf32: bool = False, graphs: bool = False) -> None:
        self.require()
        self.tf32, self.graphs = tf32, graphs
        self._other_pools = {(0, 0), *(x["segment_pool_id"] for x in torch.cuda.memory_snapshot())}

    @classmethod
    def require(cls) -> None:
        if not torch.version.cuda:
            raise Unavailable(f"torch {torch.__version__} is built without CUDA")
        if not torch.cuda.is_available():
            raise Unavailable("torch finds no CUDA device; see `nvidia-smi`")

    def deploy(self, strategy: Strategy, task: Task) -> Prepared:
        # Only now, because importing a model's package may have changed these.
        torch.set_float32_matmul_precision("high" if self.tf32 else "highest")
        torch.backends.cudnn.allow_tf32 = self.tf32
        return Prepared(Replayed(strategy) if self.graphs else strategy)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def observe(self, *work: Callable[[], object]) -> Usage:
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        flops = profiled_usage(work).matmul_flops
        peak, after = torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated()
        # A replay allocates nothing and shows no operations: its tensors lie in its own pool.
        segments = torch.cuda.memory_snapshot()
        if pooled := [x for x in segments if x["segment_pool_id"] not in self._other_pools]:
            peak, flops = peak + sum(segment["total_size"] for segment in pooled), None
        return Usage(peak - before, max(after - before, 0), flops)

    def hardware(self) -> dict[str, Any]:
        gpu = torch.cuda.get_device_properties(self.device)
        return host_hardware() | {
            "gpu": gpu.name,
            "gpu_memory_bytes": gpu.total_memory,
            "compute_capability": f"{gpu.major}.{gpu.minor}",
            "cuda": torch.version.cuda,
        }
