"""Hands a run's cells to a Hydra launcher, in parts that can each have a node of their own."""

import logging
import os
import pickle
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import hydra
from filelock import FileLock, Timeout
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from rich.console import Console

from forcebench.errors import InputError
from forcebench.runner.catalog import CONFIGS, make_user_modules_importable
from forcebench.runner.cells import Cell
from forcebench.runner.jobs import validate
from forcebench.runner.progress import make_console
from forcebench.runner.schedule import Measured, run_cells
from forcebench.runner.slurm import SBATCH, as_sbatch_takes, asks_for_gpus, true_job_states

_FORTNIGHT = 14 * 24 * 60  # minutes
_GPUS = "CUDA_VISIBLE_DEVICES"


def parts(cells: Sequence[Cell]) -> list[list[Cell]]:
    """Cells that a report may compare stay together: a family's strategies, packages and sizes."""
    grouped = defaultdict(list)
    for cell in cells:
        grouped[cell.family, cell.axes["task"], cell.axes["system"]].append(cell)
    return list(grouped.values())


def launch(
    cells: Sequence[Cell], arguments: Sequence[str], out: Path, console: Console
) -> list[Measured]:
    """`arguments` are Hydra's own. Its files go under `out/hydra`."""
    validate(cells)
    located = [replace(cell, config=cell.config | {"out": str(out.absolute())}) for cell in cells]
    shares, folder = parts(located), out.absolute() / "hydra"
    on_slurm = "hydra/launcher=submitit_slurm" in arguments
    folder.mkdir(parents=True, exist_ok=True)
    # Under `out` because that is the one folder known to be shared with a cluster's nodes.
    with (
        TemporaryDirectory(dir=folder) as name,
        TemporaryDirectory(prefix="forcebench-") as local,  # where locks are sure to work
        FileLock(alive := Path(local, "alive")),
    ):
        returned, submitter = Path(name), os.getpid()
        visible = {_GPUS: os.environ[_GPUS]} if _GPUS in os.environ else {}

        def main(config: DictConfig) -> None:
            is_child = not on_slurm and os.getpid() != submitter
            if is_child:  # submitit's local launcher sets its own
                os.environ.pop(_GPUS, None)
                os.environ.update(visible)
            with _ending_with(alive) if is_child else nullcontext():
                _job(shares[config.part], returned / str(config.part))

        stamped = f"{folder}/${{now:%Y%m%dT%H%M%S}}-{returned.name}"
        sweep = [f"hydra.sweep.dir='{stamped}'", f"+part=range({len(shares)})"]
        failure = _call_hydra(
            hydra.main(f"pkg://{CONFIGS}", "config", version_base="1.3")(main),
            ["--multirun", *sweep, *as_sbatch_takes([*_defaults(cells, arguments), *arguments])],
        )
        files = [returned / str(part) for part in range(len(shares))]
        results = [
            one for file in filter(Path.exists, files) for one in pickle.loads(file.read_bytes())
        ]
        lost = [
            cell
            for file, share in zip(files, shares, strict=True)
            if not file.exists()
            for cell in share
        ]
    if lost:
        console.print(f"{len(lost)} cell(s) did not come back; the same command resumes")
    cause = f"its job ended early ({failure}); the logs are in {folder}"
    return results + [Measured(cell, refusal=cause) for cell in lost]


def _defaults(cells: Sequence[Cell], arguments: Sequence[str]) -> list[str]:
    """What a fair measurement needs of the launcher, unless the user has set it."""
    wanted: dict[str, object] = {}
    if "hydra/launcher=submitit_local" in arguments:
        wanted = {"hydra.launcher.timeout_min": _FORTNIGHT}  # its jobs wait for each other
    elif "hydra/launcher=submitit_slurm" in arguments:
        wanted = {
            f"++{SBATCH}.exclusive": "true",
            "hydra.launcher.cpus_per_task": max(cell.config["threads"] for cell in cells),
            "hydra.launcher.name": "forcebench",
        }
    has_cuda = any(cell.axes["target"] == "cuda" for cell in cells)
    if wanted and has_cuda and not asks_for_gpus(arguments):
        wanted["hydra.launcher.gpus_per_node"] = 1
    return [f"{key}={value}" for key, value in wanted.items()]


def _job(cells: list[Cell], returned: Path) -> None:
    make_user_modules_importable()
    try:
        results = run_cells(cells, make_console())
    except (InputError, OSError) as error:  # or the launcher would give up on the other jobs
        results = [Measured(cell, refusal=str(error)) for cell in cells]
    with suppress(FileNotFoundError):  # the submitter has gone, and the records are safe
        returned.write_bytes(pickle.dumps(results))


@contextmanager
def _ending_with(alive: Path) -> Iterator[None]:
    """A job on this machine stops when its submitter lets go of `alive`, even by `kill -9`."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            with suppress(Timeout), FileLock(alive, timeout=0):
                os._exit(130)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def _all_jobs_ended() -> Iterator[None]:
    """Hydra gives up at the first job that fails, and leaves jobs queued when it is interrupted."""
    from submitit import Executor

    jobs: list[Any] = []
    submit = Executor.map_array

    def noting(executor: Executor, *arguments: Any) -> Any:
        jobs.extend(submitted := submit(executor, *arguments))
        return submitted

    try:
        with patch.object(Executor, "map_array", noting), true_job_states():
            try:
                yield
            except RuntimeError:
                for job in jobs:
                    job.wait()
                raise
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise


@contextmanager
def _logging_restored() -> Iterator[None]:
    """Hydra gives the root logger its own handler and level, and never takes them back."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    try:
        yield
    finally:
        root.setLevel(level)
        root.handlers = handlers


def _call_hydra(main: Callable[[], object], arguments: list[str]) -> str | None:
    """The first line of a job's failure, if there is one.

    Hydra reads sys.argv, and without HYDRA_FULL_ERROR turns every error into exit status 1.
    """
    try:
        with (
            patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
            patch.object(sys, "argv", ["forcebench", *arguments]),
            _logging_restored(),
            _all_jobs_ended() if find_spec("submitit") else nullcontext(),
        ):
            main()
    except (HydraException, OmegaConfBaseException) as error:
        message = " ".join(str(error).partition("Config search path")[0].split())
        if "Could not find 'hydra/launcher/submitit" in message:
            message = "this launcher needs a package: pip install hydra-submitit-launcher"
        raise InputError(message) from error
    except RuntimeError as error:  # submitit's errors, for a job that was refused or killed
        return " ".join(str(error).split())[:300]
    return None
