"""Steady-state times."""

import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import torch

from forcebench.targets import Target

# Work to do after each step, which returns its own time.
Between = Callable[[], float] | None


@dataclass(frozen=True)
class Sampler:
    target: Target
    min_samples: int
    min_seconds: float

    def once(self, work: Callable[[], object]) -> float:
        self.target.synchronize()
        start = perf_counter()
        work()
        self.target.synchronize()
        return perf_counter() - start

    def steps(self, step: Callable[[], object], between: Between = None) -> list[float]:
        gc.collect()  # so that no sample pays for the garbage of set-up
        samples: list[float] = []
        spent = 0.0
        while len(samples) < self.min_samples or spent < self.min_seconds:
            samples.append(self.once(step))
            spent += samples[-1] + (between() if between else 0)
        return samples

    def loops(
        self, run: Callable[[], Iterator[None]], steps: int, between: Between = None
    ) -> list[float]:
        """Whole runs. A sample is the mean of a stretch, or a median would skip the slow steps."""
        gc.collect()
        samples: list[float] = []
        spent = 0.0
        while len(samples) < self.min_samples or spent < self.min_seconds:
            loop = run()
            next(loop)
            seconds = []
            for _ in range(steps):
                seconds.append(self.once(loop.__next__))
                spent += seconds[-1] + (between() if between else 0)
            next(loop, None)
            stretches = np.array_split(seconds, min(self.min_samples, steps))
            samples += [float(stretch.mean()) for stretch in stretches]
        return samples

    def matmul_rate(self, dtype: torch.dtype) -> float | None:
        """FLOP/s of the fastest of a few large products."""
        if (size := self.target.matmul_size) is None:
            return None
        left, right, out = torch.rand(3, size, size, dtype=dtype, device=self.target.device)
        fastest = min(self.once(lambda: torch.mm(left, right, out=out)) for _ in range(8))
        return 2 * size**3 / fastest
