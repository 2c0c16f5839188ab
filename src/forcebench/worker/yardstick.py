"""Fixed work that is timed after every step, and so slows down with the machine as a step does.

Any change to the work makes old and new relative times incomparable: raise the benchmarks' version.
"""

from time import perf_counter

import numpy as np
import torch


class Yardstick:
    """Like parts of arithmetic, memory traffic, dispatch and autograd. Each alone tracks worse."""

    def __init__(self) -> None:
        generator = torch.Generator().manual_seed(0)

        def random(*shape: int) -> torch.Tensor:
            return torch.rand(shape, generator=generator, dtype=torch.float32)

        self._matrix, self._long, self._short = random(384, 384), random(2**20), random(64)
        self._rows = random(4000, 32).requires_grad_()
        self._weights = [(random(32, 32) / 32).requires_grad_() for _ in range(3)]
        self._receivers = torch.randint(200, (4000,), generator=generator)
        self._seconds: list[float] = []
        self._work()

    def __call__(self) -> float:
        start = perf_counter()
        self._work()
        self._seconds.append(perf_counter() - start)
        return self._seconds[-1]

    def samples(self, count: int) -> list[float]:
        """One for each sample of the step, which in a loop is the mean of a stretch."""
        return [float(stretch.mean()) for stretch in np.array_split(self._seconds, count)]

    def _work(self) -> None:
        for _ in range(3):
            self._matrix @ self._matrix
        for _ in range(4):
            (self._long * self._long + self._long).sum()
        value = self._short
        for _ in range(600):
            value = value * 0.5 + self._short
        with torch.enable_grad():
            hidden = self._rows
            for weight in self._weights:
                hidden = torch.nn.functional.silu(hidden @ weight)
            energy = hidden.new_zeros(200, 32).index_add(0, self._receivers, hidden).square().sum()
            (slope,) = torch.autograd.grad(energy, self._rows, create_graph=True)
            torch.autograd.grad(slope.square().sum(), self._weights)
