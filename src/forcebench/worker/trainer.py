"""A cell of `task=trainer`. Its gate is the final model, against that of a plain run."""

import shutil
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch

from forcebench.core.cache import cached_file, digest
from forcebench.errors import InputError
from forcebench.gate.reference import CACHE_FOLDER
from forcebench.systems.workload import Workload
from forcebench.targets import Target
from forcebench.tasks.trainer import Trainer, final_forces, steps
from forcebench.verify.comparison import relative_errors
from forcebench.verify.tolerances import tolerance
from forcebench.verify.verdict import Inconclusive, Verdict, doubt_about
from forcebench.worker.environment import reference_identity
from forcebench.worker.timing import Bursts

_JUDGED_FRAMES = 3


def measure_trainer(
    task: Trainer, job: Mapping[str, Any], target: Target, workload: Workload, verdict: Verdict
) -> dict[str, Any]:
    """The record's fields. A sample is the time from one optimiser step's end to the next.

    The steps that follow an epoch's validation are left out.
    """
    config, dtype = job["config"], torch.get_default_dtype()
    package, strategy = task.package(config), config["strategy"]["name"]
    with TemporaryDirectory(dir=Path(job["result"]).parent) as scratch:
        folder, frames = Path(scratch, "run"), workload.frames[:_JUDGED_FRAMES]
        training = task.written(Path(scratch, "files"), config, workload)

        spans: list[float] = []  # of the last run: up to each step's end, and then up to its exit

        def run(strategy: str) -> Iterator[int]:
            """After each step, how many came before it."""
            spans.clear()
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(Path(scratch, "files"), folder)
            start = perf_counter()
            for done, _ in enumerate(steps(training, folder, strategy, Path(scratch, "cache"))):
                spans.append(perf_counter() - start)
                yield done
                start = perf_counter()
            spans.append(perf_counter() - start)

        def write_reference(path: Path) -> None:
            list(run("eager"))  # which fills the package's own caches too
            torch.save(final_forces(training, folder, frames), path)

        key = digest([reference_identity(config, None, target), workload.hash])
        expected = torch.load(cached_file(f"{CACHE_FOLDER}/{key[:32]}.pt", write_reference))
        if doubt := doubt_about(expected, ["forces"]):
            raise Inconclusive(doubt)
        metrics = {}
        if strategy != "eager":
            list(run(strategy))
            metrics["cold_run_seconds"] = sum(spans)

        next(timed := run(strategy))  # the first step holds the start-up
        per_epoch, bursts = training.steps_per_epoch, Bursts(target, job)
        samples = ((spans[-1], spans[-1]) for done in timed if not per_epoch or done % per_epoch)
        seconds = bursts.of(samples) + [sample for sample, _ in samples]
        if not seconds:
            raise InputError("the trainer took no two steps in one epoch: lower task.batch_size")
        found = final_forces(training, folder, frames)
    verdict.tolerances["forces"] = tolerance("forces", dtype)
    verdict.add("reference", relative_errors(found, expected, dtype))
    import_module(package.import_name)  # so that the record has its version
    return bursts.fields() | {
        "seconds": seconds,
        "setup_seconds": max(spans[0] - median(seconds), 0.0),
        "setup_cache": None if strategy == "eager" else "warm",
        "metrics": metrics | {"run_seconds": sum(spans)},
    }
