"""A cell of `task=trainer`. Its gate is the final model, against that of a plain run."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch

from forcebench.core.cache import cached_file, digest, is_cached
from forcebench.errors import InputError
from forcebench.gate.reference import CACHE_FOLDER
from forcebench.systems.workload import Workload
from forcebench.targets import Target
from forcebench.tasks.trainer import Run, Trainer, final_forces, validation_errors
from forcebench.verify.comparison import Quantities, relative_errors
from forcebench.verify.tolerances import TIMES_OWN_DRIFT, TRAINED_CAP, tolerance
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
        training = task.written(files := Path(scratch, "files"), config, workload)
        frames, metrics = workload.to_atoms()[:_JUDGED_FRAMES], dict[str, float]()

        # Either side's first start fills caches: of files, of bytecode, and ours of kernels.
        with closing((run := Run(training, files, strategy)).steps):
            next(run.steps, None)
            if run.has_built:
                metrics["cold_run_seconds"] = sum(run.finish().spans)
        next((run := Run(training, files, strategy)).steps, None)  # which holds the start-up
        per_epoch, bursts = training.steps_per_epoch, Bursts(target, job)
        samples = ((run.spans[-1],) * 2 for done in run.steps if done % per_epoch)
        seconds = bursts.of(samples) + [sample for sample, _ in samples]
        if not seconds:
            raise InputError("the trainer took no two steps in one epoch: lower task.batch_size")
        cache = "cold" if run.has_built else "warm"
        found = final_forces(package, training.final_model(run.folder), frames)
        validated = validation_errors(package, run.folder)
        curves = {
            "force_rmse_ev_per_angstrom": list(validated.values()),
            "seconds": [sum(run.spans[: epoch * per_epoch]) for epoch in validated],
        }

        key = digest([reference_identity(config, None, target), workload.hash])
        name = f"{CACHE_FOLDER}/{key[:32]}"

        def of_plain_run(nudged: bool) -> Quantities:
            def write(path: Path) -> None:
                plain = Run(training, files, "eager", nudged).finish()
                torch.save(final_forces(package, training.final_model(plain.folder), frames), path)

            return torch.load(cached_file(f"{name}{'-nudged' * nudged}.pt", write))

        # The first plain run is the reference for all later ones, plain or launched.
        if is_the_reference := strategy == "eager" and not is_cached(f"{name}.pt"):
            cached_file(f"{name}.pt", partial(torch.save, found))
        expected = of_plain_run(nudged=False)
        if doubt := doubt_about(expected, ["forces"]):
            raise Inconclusive(doubt)
        if not is_the_reference:
            errors, limit = relative_errors(found, expected, dtype), tolerance("forces", dtype)
            if limit < errors["forces"] <= TRAINED_CAP[dtype]:  # only then is another run needed
                drift = relative_errors(of_plain_run(nudged=True), expected, dtype)["forces"]
                limit = min(max(limit, TIMES_OWN_DRIFT * drift), TRAINED_CAP[dtype])
                metrics["own_drift"] = drift
            verdict.tolerances["forces"] = limit
            verdict.add("reference", errors)
    metrics |= {"run_seconds": sum(run.spans), "resident_bytes": run.peak_bytes}
    return bursts.fields() | {
        "seconds": seconds,
        "setup_seconds": max(run.spans[0] - median(seconds), 0.0),
        "setup_cache": None if strategy == "eager" else cache,
        "curves": curves,
        "metrics": metrics | {"steps": len(run.spans) - 1},
    }
