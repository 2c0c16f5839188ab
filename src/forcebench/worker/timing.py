"""Steady-state times, taken in bursts. Between two bursts, other workers take theirs."""

import gc
from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Any

import numpy as np
import torch

from forcebench.targets import Target
from forcebench.worker.load import LoadMeter

# Work to do after each step, which returns its own time.
Between = Callable[[], float] | None
# Each sample, with the seconds that were spent on it.
Samples = Iterator[tuple[float, float]]


def timed(target: Target, work: Callable[[], object]) -> float:
    target.synchronize()
    start = perf_counter()
    work()
    target.synchronize()
    return perf_counter() - start


def sampled(target: Target, work: Callable[[], object], count: int, seconds: float) -> list[float]:
    """At least `count` samples that add up to `seconds`, for what no ratio is taken of."""
    samples: list[float] = []
    spent = 0.0
    while len(samples) < count or spent < seconds:
        samples.append(timed(target, work))
        spent += samples[-1]
    return samples


def matmul_rate(target: Target, dtype: torch.dtype) -> float | None:
    """FLOP/s of the fastest of a few large products."""
    if (size := target.matmul_size) is None:
        return None
    left, right, out = torch.rand(3, size, size, dtype=dtype, device=target.device)
    return 2 * size**3 / min(sampled(target, lambda: torch.mm(left, right, out=out), 8, 0.0))


class Bursts:
    """`min_samples` bursts share `min_seconds`. A runner says when each starts, and may add some.

    The job's `turns` names its two pipes: the worker writes a line to `done` when it is ready and
    after each burst, and then reads from `go` whether there is another.
    """

    def __init__(self, target: Target, job: Mapping[str, Any]) -> None:
        self._target, self._pipes = target, job.get("turns")
        self._count = job["config"]["min_samples"]
        self._length = job["config"]["min_seconds"] / self._count
        self._bursts: list[list[float]] = []
        self._load = LoadMeter()

    def fields(self) -> dict[str, Any]:
        return {"bursts": [len(burst) for burst in self._bursts], **self._load.fields()}

    def steps(self, step: Callable[[], object], between: Between = None) -> list[float]:
        def samples() -> Samples:
            turn = None
            while True:
                seconds = timed(self._target, step)
                is_first, turn = turn != len(self._bursts), len(self._bursts)
                # Another worker has emptied the processor's caches, which a short step would feel.
                if is_first and seconds < self._length / 4:
                    seconds = timed(self._target, step)
                yield seconds, seconds + (between() if between else 0)

        return self.of(samples())

    def loops(
        self, run: Callable[[], Iterator[None]], steps: int, between: Between = None
    ) -> list[float]:
        """Whole runs. A sample is the mean of a stretch, or a median would skip the slow steps."""
        stretches = np.array_split(range(steps), min(self._count, steps))

        def samples() -> Samples:
            while True:
                next(loop := run())
                for stretch in stretches:
                    seconds, beside = [], 0.0
                    for _ in stretch:
                        seconds.append(timed(self._target, loop.__next__))
                        beside += between() if between else 0
                    if stretch is stretches[-1]:
                        next(loop, None)
                    yield fmean(seconds), sum(seconds) + beside

        seconds = self.of(source := samples())
        return seconds + [next(source)[0] for _ in range(-len(seconds) % len(stretches))]

    def of(self, samples: Samples) -> list[float]:
        """Each burst takes one sample or more, until the turns or the samples run out."""
        gc.collect()  # so that no sample pays for the garbage of set-up
        owed = 0.0
        for _ in self._turns():
            burst, owed = [], owed + self._length
            with self._load:
                for sample, spent in samples:
                    burst.append(sample)
                    if (owed := owed - spent) <= 0:
                        break
            if not burst:
                break
            self._bursts.append(burst)
        return [sample for burst in self._bursts for sample in burst]

    def _turns(self) -> Iterator[None]:
        if not self._pipes:
            yield from repeat(None, self._count)
            return
        pipes = {name: Path(path) for name, path in self._pipes.items()}
        with pipes["go"].open("rb", 0) as go, pipes["done"].open("wb", 0) as done:
            done.write(b"\n")
            while go.read(1) == b"1":
                yield
                done.write(f"{median(self._bursts[-1])}\n".encode())
