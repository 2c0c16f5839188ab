"""Measures cells at one commit, or at two whose workers take turns, which asv itself cannot."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from forcebench.core.installation import peer_python
from forcebench.factories import IMPORT_ROOTS, PROJECT
from forcebench.records import Record, write_json
from forcebench.records.identity import Description
from forcebench.regressions.project import Project
from forcebench.runner.cells import Cell
from forcebench.runner.jobs import Job, SavedWorkload
from forcebench.runner.outcomes import Declaration
from forcebench.runner.progress import make_console
from forcebench.runner.schedule import Measured, Schedule

_PROGRAMS = Path(__file__).parent / "programs"


class Commit:
    """One side of a measurement. `folder` is its copy in the environment, `out` gets records."""

    def __init__(self, project: Project, folder: Path, subfolder: str, out: Path) -> None:
        self._project, self._folder, self._out = project, folder, out
        self._tree = (folder / "tree" / subfolder).resolve()
        self._lent: list[Path] = []
        self.hash = folder.name
        self.jobs: dict[str, Job] = {}
        # By the cell's name. A cell that failed in any process has none.
        self.records: dict[str, list[Record]] = {}
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(" ".join([f"{self.hash[:8]}:", *text.split()]))

    def settings(self) -> dict[str, Description]:
        setting, installed = self._project.setting, self._folder / "installed"
        return {name: setting(records[0], installed) for name, records in self.records.items()}

    def plan(self, names: Sequence[str], settings: Mapping[str, Any]) -> None:
        cells = {name: self._project.cells[name].settings for name in names}
        for keys in cells.values():
            self._lend(keys.get("model.factory", "").rpartition(":")[0])
        for name, fields in self._planned(cells).items():
            if isinstance(fields, str):
                self.note(f"{name}: {fields}")
                continue
            config = fields.pop("config") | {**settings, "out": str(self._out), "resume": True}
            # With nothing declared, or a commit could break a cell by declaring it broken.
            cell = Cell(f"{self.hash[:8]} {name}", fields.pop("axes"), config, Declaration())
            path, *described = fields.pop("workload")
            self.jobs[name] = job = Job(cell, SavedWorkload(Path(path), *described), **fields)
            job.provenance |= {"commit": self.hash, "dirty": False}
            if warning := self._project.adapt(job, self._folder):
                self.note(warning)

    def take(self, results: Mapping[Cell, Measured]) -> None:
        for name, job in self.jobs.items():
            result = results[job.cell]
            records = result.records()
            if result.failed:
                fault = result.refusal or "{status}: {reason}".format(**records[-1])
            else:
                fault = self._project.fault(job, records[0], self._folder, self._lent) or ""
            if fault:
                self.note(f"{name}: {fault}")
            else:
                self.records[name] = records

    def _lend(self, file: str) -> None:
        """A factory's file that is newer than the commit can still build the commit's model."""
        lacking = (self._tree / file).resolve()
        is_inside = self._folder.resolve() in lacking.parents
        if file.endswith(".py") and Path(file).is_file() and is_inside and not lacking.exists():
            lacking.parent.mkdir(parents=True, exist_ok=True)
            self._lent.append(Path(shutil.copy(file, lacking)))
            self.note(f"it has no {file}, and got that of the working tree")

    def _planned(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        write_json((scratch := self._folder / "scratch") / "cells.json", cells)
        planning = subprocess.run(
            [sys.executable, "-P", _PROGRAMS / "plan.py", scratch],
            env=self._variables(),
            capture_output=True,
            errors="replace",
        )
        if planning.returncode:
            self.note(f"its runner does not start: {planning.stderr.strip().splitlines()[-1:]}")
            return {}
        return json.loads(planning.stdout.splitlines()[-1])

    def _variables(self) -> dict[str, str]:
        """The planning's, which its workers inherit."""
        installed, trees = self._folder / "installed", [self._tree / one for one in IMPORT_ROOTS]
        # A `src` with an `__init__.py` is itself the package.
        roots = [x for x in trees if x == self._tree or not (x / "__init__.py").exists()]
        paths = filter(None, [_PROGRAMS, installed, os.environ.get("PYTHONPATH")])
        return os.environ | {
            "ASV_COMMIT": self.hash,
            "ASV_FORCEBENCH_ROOTS": os.pathsep.join(map(str, [installed, *roots])),
            "FORCEBENCH_CACHE": str(self._folder / "cache"),
            "FORCEBENCH_PEERS": str(peer_python("any").parents[2]),
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            PROJECT: str(self._tree),
        }


def measure(
    commits: Sequence[Commit],
    names: Sequence[str],
    settings: Mapping[str, Any],
    factor: float | None = None,
) -> None:
    """Gives each commit its `records`. `factor` is that of `Schedule.run`."""
    for commit in commits:
        commit.plan(names, {**settings, "yardstick": True})
    jobs = [job for commit in commits for job in commit.jobs.values()]
    # On both sides or on neither, since it empties the processor's caches.
    is_paced = all(job.cell.config["yardstick"] for job in jobs)
    for job in jobs:
        job.cell.config["yardstick"] = is_paced
    groups = [[one.jobs[name] for one in commits if name in one.jobs] for name in names]
    schedule = Schedule([job.cell for job in jobs], make_console())
    results = {one.cell: one for one in schedule.run(groups, overlap=True, factor=factor)}
    for commit in commits:
        commit.take(results)
