"""Everything that a cell's worker needs, made ready before the first cell starts."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from forcebench.core.cache import cache_directory, digest, file_hash
from forcebench.core.machine import gpu_label, machine_label, processor
from forcebench.errors import InputError, Unavailable
from forcebench.factories import own_module
from forcebench.kernels.build import toolchain
from forcebench.records.identity import BOOKKEEPING
from forcebench.runner.catalog import named_folders
from forcebench.runner.cells import Cell
from forcebench.runner.checkpoints import converted
from forcebench.runner.interpreters import find_python, installed, variables, worker_environment
from forcebench.runner.own_code import located
from forcebench.runner.privacy import public_path
from forcebench.runner.provenance import Revision, revision
from forcebench.systems import Workload, build_workload
from forcebench.systems.sizes import require_within_limits
from forcebench.worker.code import code_hash

# They say where records go and how many there are, and change none of them.
_FREE_TO_CHANGE = ("out", "resume", "repeats", "budget_seconds")


class SavedWorkload(NamedTuple):
    path: Path
    hash: str
    atoms: int
    label_keys: dict[str, str]


@dataclass(eq=False)
class Job:
    cell: Cell
    workload: SavedWorkload
    # What the runner expects of the record's `environment`. The worker has the last word.
    provenance: dict[str, Any]
    python: str = ""
    program: Sequence[str] = ("-m", "forcebench.worker")
    environment: dict[str, str] = field(default_factory=dict)
    # Its version and build, for the record of a worker that dies before it can say.
    torch: dict[str, str] = field(default_factory=dict)
    checkpoint: Path | None = None
    unavailable: str | None = None

    @property
    def out(self) -> Path:
        return Path(self.cell.config["out"]).expanduser()

    @property
    def slot(self) -> str:
        """Equal for two jobs if the later one's records replace the earlier one's."""
        config = {key: value for key, value in self.cell.config.items() if key not in BOOKKEEPING}
        names = "-".join(self.cell.axes[axis] for axis in ("model", "strategy", "task", "system"))
        return f"{names}-{digest([config, self.provenance['machine']])[:10]}"


def validate(cells: Sequence[Cell]) -> None:
    """Refuses bad structures and a missing checkpoint, as a run would before its first cell."""
    with TemporaryDirectory(prefix="forcebench-") as scratch:
        JobFactory(Path(scratch)).validate(cells)


def _checkpoint(config: dict[str, Any]) -> Path | None:
    if not (given := config["model"].get("checkpoint")):
        return None
    if not (path := Path(given).expanduser()).is_file():
        raise InputError(f"model.checkpoint: there is no file {given}")
    return path


class JobFactory:
    """Builds each workload, converts each checkpoint and looks at each interpreter only once."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        commit, dirty = revision()
        self._source = {"commit": commit, "dirty": dirty, "code": code_hash()}
        self._setting = {"processor": processor(), "variables": variables()}
        with suppress(Unavailable):
            self._setting["compiler"] = digest(toolchain())
        self._hardware = machine_label()
        self._workloads: dict[str, tuple[Workload, SavedWorkload]] = {}
        self._within_limits: set[str] = set()
        self._checkpoints: dict[str, Path] = {}
        self._own_models: dict[object, tuple[list[str], Revision]] = {}
        self._interpreters: dict[str, tuple[str, dict[str, str]]] = {}

    def validate(self, cells: Sequence[Cell]) -> None:
        for cell in cells:
            self._workload(cell.config)
            _checkpoint(cell.config)

    def jobs(self, cells: Sequence[Cell]) -> list[Job]:
        return [self._job(cell) for cell in cells]

    def _job(self, cell: Cell) -> Job:
        config = cell.config
        workload = self._workload(config)
        checkpoint = _checkpoint(config)
        inputs = {"workload": workload.hash, "checkpoint": checkpoint and file_hash(checkpoint)}
        hardware = self._hardware + (gpu_label() if config["target"]["name"] == "cuda" else "")
        machine = config["machine"] or hardware
        labels = {"labels": workload.label_keys or None}
        job = Job(cell, workload, {"machine": machine, **self._source, **inputs, **labels})
        job.provenance |= self._setting
        if folders := named_folders():
            job.provenance["config_dirs"] = list(map(public_path, folders))
        packages, own = None, None
        try:
            job.python = find_python(config)
            job.environment = worker_environment(job.python, config, self._scratch)
            if job.python not in self._interpreters:
                self._interpreters[job.python] = installed(job.python, job.environment)
            packages, job.torch = self._interpreters[job.python]
            own = self._own_model(job)
            if checkpoint:
                job.checkpoint = self._converted(checkpoint, config["model"], workload)
        except Unavailable as error:
            job.unavailable = str(error)
        request = {k: v for k, v in config.items() if k not in _FREE_TO_CHANGE}
        request["cache"] = str(cache_directory())  # an empty one is how a cold set-up is asked for
        request["imports"] = [own, os.environ.get("PYTHONPATH")]
        job.provenance["fingerprint"] = digest(
            [self._source["code"], request, inputs, packages, hardware, self._setting]
        )
        return job

    def _own_model(self, job: Job) -> list[str] | None:
        """Where the user's model lies. Its repository's commit becomes the job's."""
        model = job.cell.config["model"]
        if not (module := own_module(model)):
            return None
        if (key := (job.python, module, model.get("factory"))) not in self._own_models:
            places = located(job, [module]).get(module, [])
            self._own_models[key] = places, revision(*map(Path, places)) if places else (None, None)
        places, (commit, dirty) = self._own_models[key]
        if commit:
            ours = self._source["commit"]
            job.provenance |= {"commit": commit, "dirty": dirty, "forcebench_commit": ours}
        return [*places, str(Path.cwd())]  # from which it reads by relative paths

    def _workload(self, config: dict[str, Any]) -> SavedWorkload:
        """Held to the limits under this cell's model and task."""
        key = digest([config["system"], config["seed"]])
        if key not in self._workloads:
            workload = build_workload(config["system"], config["seed"])
            workload.save(path := self._scratch / f"{key}.npz")
            saved = SavedWorkload(path, workload.hash, workload.atoms, dict(workload.label_keys))
            self._workloads[key] = workload, saved
        workload, saved = self._workloads[key]
        if (use := digest([key, config["model"], config["task"]])) not in self._within_limits:
            require_within_limits(workload, config["model"], config["task"])
            self._within_limits.add(use)
        return saved

    def _converted(self, path: Path, model: dict[str, Any], workload: SavedWorkload) -> Path:
        reading = [model["family"], model.get("peer"), model["trust_checkpoint"]]
        key = digest([str(path), *reading, workload.hash])
        if key not in self._checkpoints:
            folder = self._scratch / key
            folder.mkdir(exist_ok=True)
            self._checkpoints[key] = converted(path, model, Workload.load(workload.path), folder)
        return self._checkpoints[key]
