"""`forcebench init`."""

import os
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from forcebench.errors import InputError
from forcebench.factories import own_module
from forcebench.regressions.starter_files import FOLDER, RESULTS, SUITE, requirement, starter_files
from forcebench.runner.catalog import named_folders
from forcebench.runner.cells import Cell, plan
from forcebench.runner.jobs import validate
from forcebench.runner.overrides import PATH_KEYS, parse_jobs
from forcebench.runner.provenance import git
from forcebench.runner.suites import GROUPS, Settings, spelled
from forcebench.systems import build_workload
from forcebench.worker.cell import build_model

# Training takes the most derivatives, so it shows the most faults.
_GROUPS = {"model": "custom", "strategy": "eager", "task": "train", "system": "water"}
# One thread, since two meet noise that the yardstick does not follow.
_SAMPLING = {"threads": 1, "min_samples": 12, "min_seconds": 1.2}


def init_command(options: Namespace) -> int:
    if not (top := git(Path.cwd(), "rev-parse", "--show-toplevel")):
        raise InputError("init sets up the comparison of commits: run it in a git repository")
    root = Path(top).resolve()
    jobs = [_completed(job, root) for job in parse_jobs(options.overrides, multirun=True)]
    folders = [_portable(folder, root) for folder in named_folders()]
    files = starter_files(root, _suite(jobs), folders)
    if taken := [str(path) for path in (*files, Path("asv.conf.jsonc")) if os.path.lexists(path)]:
        raise InputError(
            f"nothing was written, as init overwrites nothing and found {', '.join(taken)}"
        )
    cells = plan(jobs)
    validate(cells)
    _try_own_models(cells)
    _write(files)
    print("Wrote", *files, sep="\n  ")
    print(
        f"Commit them. The workflow installs {requirement()}; see that it can. Then:\n"
        + "  pip install 'forcebench[bench]'\n" * (not find_spec("asv"))
        + "  asv continuous BASE HEAD  # fails if HEAD is slower, larger or wrong\n"
        f"  asv run HEAD~5..HEAD && forcebench report {RESULTS}  # the history\n"
        f"  forcebench run --config-dir {FOLDER} suite={SUITE}  # the working tree"
    )
    return 0


def _completed(job: Settings, root: Path) -> Settings:
    if not job.keys() & {"model", "model.factory"}:
        raise InputError("name your model: model.factory=mypot.model:build, or model=upstream_mace")
    if unfit := [key for key in job if key in ("suite", "out") or key.startswith("hydra")]:
        raise InputError(f"init writes a suite of its own, and takes no {unfit[0]}")
    atoms = {"system.atoms": 96} if job.get("system", "water") == "water" else {}
    paths = {key: _portable(job[key], root) for key in PATH_KEYS if isinstance(job.get(key), str)}
    paths.pop("python", None)  # without its `./`, it would be looked for on the PATH
    return _GROUPS | atoms | _SAMPLING | job | paths


def _portable(text: str, root: Path) -> str:
    """A path into the repository must hold in every clone of it."""
    path = Path(text).expanduser()
    is_inside = path.is_absolute() and path.resolve().is_relative_to(root)
    return os.path.relpath(path.resolve()) if is_inside else text


def _suite(jobs: Sequence[Settings]) -> dict[str, Any]:
    """The jobs are a product of sweeps, but for the size that only water gets."""
    blocks = []
    for system in dict.fromkeys(job["system"] for job in jobs):
        chosen = [job for job in jobs if job["system"] == system]
        values = {key: {repr(job[key]): job[key] for job in chosen} for key in chosen[0]}
        axes = {k: list(x.values()) for k, x in values.items() if k in GROUPS or len(x) > 1}
        overrides = {key: value for key, value in chosen[0].items() if key not in axes}
        blocks.append({"axes": axes, "overrides": overrides})
    return {"name": SUITE, "description": "What asv compares between commits.", "blocks": blocks}


def _try_own_models(cells: Sequence[Cell]) -> None:
    """A slip in a factory's name or arguments shows now, and not in the first comparison."""
    sys.dont_write_bytecode = True
    for config in {spelled(cell.config["model"]): cell.config for cell in cells}.values():
        if own_module(config["model"]) and not config["python"]:
            build_model(config, None, build_workload(config["system"], config["seed"]).elements)


def _write(files: Mapping[Path, str]) -> None:
    """All of them or none."""
    with ExitStack() as undo:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                undo.callback(path.unlink)
                file.write(text)
        undo.pop_all()
