"""A cell of `task=simulation`. Every timed step is checked against the plain model in float64."""

import gc
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from ase.stress import voigt_6_to_full_3x3_stress
from torch import nn

import forcebench
from forcebench.core.batch import Batch
from forcebench.core.cache import cached_file, digest
from forcebench.core.frames import Frame
from forcebench.core.settings import instantiate
from forcebench.errors import Unsupported
from forcebench.gate.reference import CACHE_FOLDER
from forcebench.integrations.common.engine import Engine, Request, Results, Step, ase_step
from forcebench.systems.workload import Floats, Workload
from forcebench.targets import Target
from forcebench.targets.heap import trim_heap
from forcebench.tasks.simulation import Simulation
from forcebench.verify.comparison import Quantities, relative_errors
from forcebench.verify.precision import default_dtype
from forcebench.verify.probes import noise
from forcebench.verify.tolerances import tolerance
from forcebench.verify.verdict import Inconclusive, Verdict, doubt_about
from forcebench.worker.environment import reference_identity
from forcebench.worker.timing import Bursts

_MOVE = 0.01  # Å; about what an atom covers in a femtosecond, and well within any skin

Build = Callable[[Mapping[str, Any]], nn.Module]  # from the cell's config


def measure_simulation(
    task: Simulation,
    job: Mapping[str, Any],
    target: Target,
    workload: Workload,
    verdict: Verdict,
    build: Build,
) -> dict[str, Any]:
    """The record's fields. The atoms go back and forth between two places, alike in each copy."""
    config, base = job["config"], workload.base[0]
    if len(workload.base) > 1 or config["target"]["name"] != "cpu":
        raise Unsupported("a simulation takes one structure, on the cpu target")
    if task.stress and not base.pbc.all():
        raise Unsupported("the stress needs a periodic cell: set task.stress=false")
    (atoms,) = workload.to_atoms()
    moves = [sign * _MOVE / 2 * noise(base.positions.shape).numpy() for sign in (1, -1)]
    places = [atoms.positions + move[workload.origin] for move in moves]
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(TemporaryDirectory()))
        identity = reference_identity(config, job.get("checkpoint"), target)

        def kept(name: str, write: Callable[[Path], object]) -> Path:
            if identity is None:
                write(scratch / name)
                return scratch / name
            key = digest([identity, workload.elements])
            return cached_file(f"{CACHE_FOLDER}/{key}-{name}", write)

        def write_reference(path: Path) -> None:
            converged = build({**config} | {"model": config["model"] | task.converged})
            torch.save([_expected(converged, base, move, task.stress) for move in moves], path)

        one_copy = replace(workload, repeat=(1, 1, 1))
        expected = torch.load(kept(f"{one_copy.hash}.pt", write_reference))
        if doubt := doubt_about(expected[0], ["forces"]):
            raise Inconclusive(doubt)
        model = cache(partial(build, config))
        loaded = partial(_loaded, config, model, kept)
        request = Request(atoms, task.stress, model, loaded, kept, cleanup)
        engine, found = _engine(config["strategy"]), list[Results]()
        step = engine.start(request)
        model.cache_clear()
        _forget_peak()

        def advance() -> None:
            found.append(step(places[len(found) % 2]))

        advance()
        seconds = (bursts := Bursts(target, job)).steps(advance)
        metrics = {"ns_per_day": task.timestep * 1e-6 * 86400 / median(seconds)}
        metrics |= engine.metrics() or _peak()
    judge = partial(_judge, verdict, task, engine, workload)
    metrics["force_error"] = max(judge(x, expected[n % 2]) for n, x in enumerate(found))
    verdict.checks[:] = ["every_step"]
    return bursts.fields() | {"seconds": seconds, "metrics": metrics}


@dataclass
class _Calculator(Engine):
    strategy: str = "auto"

    def start(self, request: Request) -> Step:
        return ase_step(request, forcebench.Calculator(request.loaded(), self.strategy))


def _engine(config: Mapping[str, Any]) -> Engine:
    if "_target_" not in config:
        return _Calculator(strategy=config.get("module", config["name"]))
    if not issubclass(resolve_name(config["_target_"]), Engine):
        raise Unsupported(f"{config['name']} is neither an engine nor a strategy of Calculator")
    return instantiate(config)


def _loaded(config: Mapping[str, Any], model: Callable[[], Any], kept: Callable[..., Path]) -> Any:
    """mace-torch's model goes through a file, as a user's does."""

    def convert(path: Path) -> None:
        with TemporaryDirectory() as folder:
            torch.save(model().network, saved := f"{folder}/mace.model")
            torch.save(forcebench.load(saved, trust=True), path)

    if not config["model"]["_target_"].startswith("forcebench.integrations.mace."):
        return model()
    return torch.load(kept("loaded.pt", convert), weights_only=False)


@torch.no_grad()
def _expected(model: nn.Module, base: Frame, move: Floats, stress: bool) -> Quantities:
    with default_dtype(torch.float64):
        eager = forcebench.prepare(model.double(), "eager", stress=stress)
        return eager(Batch.from_atoms(replace(base, positions=base.positions + move), eager.cutoff))


def _judge(
    verdict: Verdict,
    task: Simulation,
    engine: Engine,
    workload: Workload,
    results: Results,
    expected: Quantities,
) -> float:
    """Gives the forces' root-mean-square error, relative to them."""
    found = {"energy": [results["energy"] / workload.copies], "forces": results["forces"]}
    if task.stress:
        found["stress"] = voigt_6_to_full_3x3_stress(np.array(results["stress"]))[None]
    tensors = {name: torch.tensor(x, dtype=torch.float64) for name, x in found.items()}
    expected = expected | {"forces": expected["forces"][workload.origin]}
    errors = relative_errors(tensors, expected, dtype := torch.get_default_dtype())
    spread = float((tensors["forces"] - expected["forces"]).norm() / expected["forces"].norm())
    errors |= {"forces": spread} if task.force_error else {}
    limit = task.force_error or engine.own_limit
    verdict.tolerances |= {name: limit or tolerance(name, dtype) for name in errors}
    verdict.add("every_step", errors)
    return spread


def _forget_peak() -> None:
    """What the reference and a conversion took is not the engine's. Only Linux can tell."""
    gc.collect()
    trim_heap()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _peak() -> dict[str, float]:
    """Of the whole process, since a peer in C++ allocates where torch does not see it."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text()):
            return {"resident_bytes": 1024 * int(found[1])}
    return {}
