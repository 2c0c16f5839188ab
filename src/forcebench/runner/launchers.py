"""Hands the jobs of a sweep to a Hydra launcher, and gathers what they measured."""

import os
import pickle
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from forcebench.errors import InputError
from forcebench.runner.catalog import CONFIGS
from forcebench.runner.cells import plan
from forcebench.runner.overrides import parse_jobs, quoted
from forcebench.runner.progress import make_console
from forcebench.runner.schedule import Measured, run_cells


def launch(arguments: Sequence[str], multirun: bool, out: Path) -> list[Measured]:
    """Hydra's own files go under `out/hydra`."""
    folder = out.absolute() / "hydra"
    folder.mkdir(parents=True, exist_ok=True)
    # Under `out` because that is the one folder known to be shared with a cluster's nodes.
    with TemporaryDirectory(dir=folder) as returned:
        stamped = f"{folder}/${{now:%Y%m%dT%H%M%S}}-{Path(returned).name}"
        folders = [f"hydra.{mode}.dir='{stamped}'" for mode in ("run", "sweep")]

        def main(_: DictConfig) -> None:
            _job(out.absolute(), Path(returned))

        _call_hydra(
            hydra.main(f"pkg://{CONFIGS}", "config", version_base="1.3")(main),
            ["--multirun"] * multirun + folders + [quoted(argument) for argument in arguments],
        )
        files = sorted(Path(returned).iterdir())
        results = [result for file in files for result in pickle.loads(file.read_bytes())]
    return list({tuple(one.paths) or one.cell.name: one for one in results}.values())


def _job(out: Path, returned: Path) -> None:
    running = HydraConfig.get()
    jobs = [job | {"out": str(out)} for job in parse_jobs(list(running.overrides.task))]
    cells = plan(jobs, allow_none=True)
    results = run_cells(cells, make_console()) if cells else []
    number = running.job.get("num") or 0  # type: ignore[attr-defined]
    (returned / f"{number:06}").write_bytes(pickle.dumps(results))


def _call_hydra(main: Callable[[], object], arguments: list[str]) -> None:
    """Hydra reads sys.argv, and without HYDRA_FULL_ERROR turns every error into exit status 1."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    argv, sys.argv = sys.argv, ["forcebench", *arguments]
    try:
        main()
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error).partition("Config search path")[0]
        raise InputError(" ".join(message.split())) from error
    finally:
        sys.argv = argv
