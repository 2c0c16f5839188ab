"""A cell of `task=trainer`. Its gate is the final model, against that of a plain run."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch

from forcebench.core.cache import cached_file, digest
from forcebench.errors import InputError
from forcebench.gate.reference import CACHE_FOLDER
from forcebench.systems.workload import Workload
from forcebench.targets import Target
from forcebench.tasks.trainer import Trainer, final_forces, steps
from forcebench.verify.comparison import Quantities, relative_errors
from forcebench.verify.tolerances import tolerance
from forcebench.verify.verdict import Inconclusive, Verdict, doubt_about
from forcebench.worker.environment import reference_identity
from forcebench.worker.timing import Bursts, Samples, timed

_JUDGED_FRAMES = 3


def measure_trainer(
    task: Trainer, job: Mapping[str, Any], target: Target, workload: Workload, verdict: Verdict
) -> dict[str, Any]:
    """The record's fields. A sample is the time from one optimiser step's end to the next."""
    config, dtype = job["config"], torch.get_default_dtype()
    package, strategy = task.package(config), config["strategy"]["name"]
    with TemporaryDirectory(dir=Path(job["result"]).parent) as scratch:
        cache, metrics = Path(scratch, "cache"), {}

        def started(name: str, strategy: str) -> _Run:
            return _Run(task, Path(scratch, name), config, workload, target, strategy, cache)

        # This run also fills the package's own caches, as the next one fills ours.
        key = digest([reference_identity(config, None, target), workload.hash])
        reference = cached_file(
            f"{CACHE_FOLDER}/{key[:32]}.pt",
            lambda path: torch.save(started("plain", "eager").final_forces(), path),
        )
        expected = torch.load(reference, weights_only=True)
        if doubt := doubt_about(expected, ["forces"]):
            raise Inconclusive(doubt)
        if strategy != "eager":
            metrics["cold_run_seconds"] = started("cold", strategy).whole_seconds()

        with closing(run := started("timed", strategy)):
            samples, bursts = run.samples(), Bursts(target, job)
            seconds = bursts.of(samples) + [sample for sample, _ in samples]
        if not seconds:
            raise InputError("the trainer took no two steps in one epoch: lower task.batch_size")
        verdict.tolerances["forces"] = tolerance("forces", dtype)
        verdict.add("reference", relative_errors(run.final_forces(), expected, dtype))
    import_module(package.import_name)  # so that the record has its version
    return {
        **bursts.fields(),
        "seconds": seconds,
        "setup_seconds": max(run.spans[0] - median(seconds), 0.0),
        "setup_cache": None if strategy == "eager" else "warm",
        "metrics": metrics | {"run_seconds": run.whole_seconds()},
    }


class _Run:
    """`spans` are the times up to each step's end, and at last up to the trainer's exit."""

    def __init__(
        self,
        task: Trainer,
        folder: Path,
        config: Mapping[str, Any],
        workload: Workload,
        target: Target,
        strategy: str,
        cache: Path,
    ) -> None:
        self._training = task.written(folder, config, workload)
        self._folder, self._frames, self._target = folder, workload.frames[:_JUDGED_FRAMES], target
        self._steps = steps(self._training, folder, strategy, cache)
        self.close = self._steps.close
        self.spans: list[float] = []
        self._has_ended = False
        self._advance()

    def samples(self) -> Samples:
        """Without the steps that follow an epoch's validation."""
        per_epoch = self._training.steps_per_epoch
        for done in self._remaining():
            if not per_epoch or done % per_epoch:
                yield self.spans[-1], self.spans[-1]

    def whole_seconds(self) -> float:
        list(self._remaining())
        return sum(self.spans)

    def final_forces(self) -> Quantities:
        list(self._remaining())
        return final_forces(self._training, self._folder, self._frames)

    def _remaining(self) -> Iterator[int]:
        """After each further step, how many came before it."""
        while not self._has_ended:
            self._advance()
            if not self._has_ended:
                yield len(self.spans) - 1

    def _advance(self) -> None:
        def step() -> None:
            self._has_ended = next(self._steps, self) is self

        self.spans.append(timed(self._target, step))
