"""Times two commits in alternating bursts, which asv cannot: it installs one commit at a time.

This folder is no package, or asv would import it with each commit's forcebench.
"""

import json
import math
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from asv.console import log
from asv.util import ProcessError

from forcebench.analysis.tables import cell_table, time_ratio
from forcebench.records import Record, write_json
from forcebench.runner.cells import Cell
from forcebench.runner.jobs import Job, SavedWorkload
from forcebench.runner.outcomes import Declaration
from forcebench.runner.progress import make_console
from forcebench.runner.schedule import Schedule
from forcebench.runner.suites import Entry

from ..commits import has_our_yardstick, note

_HERE = Path(__file__).absolute().parent

# By the cell's name. A cell that failed in any process has none.
Records = dict[str, list[Record]]


def measured(
    environment: Any,
    install: Any,
    commits: Sequence[str],
    cells: Mapping[str, Entry],
    settings: dict[str, Any],
    kept: Path,
) -> list[Records]:
    """For each of the commits. `install(commit)` puts it into asv's `environment`."""
    with TemporaryDirectory(prefix="forcebench-") as scratch:
        sides: list[dict[str, Job]] = []
        is_paced = True
        for commit in commits:
            install(commit)
            folder = Path(scratch, str(len(sides)))
            shutil.copytree(environment.installed, folder / "installed")
            is_paced &= has_our_yardstick(commit, folder / "installed/forcebench")
            sides.append(_jobs(environment, commit, folder, cells))
        outs = [kept / commit[:8] for commit in commits]
        if outs[0] == outs[1]:
            outs[1] = kept / f"{commits[1][:8]}-again"
        for side, out in zip(sides, outs, strict=True):
            for job in side.values():
                # On both sides or on neither, since it empties the processor's caches.
                job.cell.config.update(settings, out=str(out), yardstick=is_paced)
        groups = [[side[name] for side in sides if name in side] for name in cells]
        log.flush()
        schedule = Schedule([job.cell for group in groups for job in group], make_console())
        results = {result.cell: result for result in schedule.run(groups, overlap=True)}

    found: list[Records] = []
    for commit, side in zip(commits, sides, strict=True):
        found.append({})
        for name, job in side.items():
            if not (result := results[job.cell]).failed:
                found[-1][name] = result.records()
            elif result.refusal:
                note(commit, f"{name}: {result.refusal}")
            else:
                note(commit, "{}: {status}: {reason}".format(name, **result.records()[-1]))
    return found


def time_ratios(base: Records, head: Records) -> dict[str, tuple[float, float, float]]:
    """Head over base, with its interval, for each cell that passed in both."""
    ratios = {}
    for name in filter(head.__contains__, base):
        (before,), (after,) = (cell_table(side[name]).to_dict("records") for side in (base, head))
        column = "seconds" if math.isnan(before["relative"] + after["relative"]) else "relative"
        ratios[name] = time_ratio(after, before, column)
    return ratios


def _jobs(
    environment: Any, commit: str, folder: Path, cells: Mapping[str, Entry]
) -> dict[str, Job]:
    write_json(folder / "cells.json", {name: entry.settings for name, entry in cells.items()})
    variables = os.environ | {"ASV_PYTHONPATH": str(folder / "installed")}
    try:
        environment.run(["-P", str(_HERE / "plan.py"), str(folder)], env=variables, cwd=Path.cwd())
    except ProcessError as error:
        note(commit, f"its runner does not start: {error.stderr.strip().splitlines()[-1:]}")
        return {}
    jobs = {}
    for name, fields in json.loads((folder / "jobs.json").read_text()).items():
        if isinstance(fields, str):
            note(commit, f"{name}: {fields}")
            continue
        cell = Cell(f"{commit[:8]} {name}", fields.pop("axes"), fields.pop("config"), Declaration())
        path, *described = fields.pop("workload")
        jobs[name] = job = Job(cell, SavedWorkload(Path(path), *described), **fields)
        job.provenance |= {"commit": commit, "dirty": False}
        if (folder / "installed/forcebench/worker/sampling.py").exists():
            job.program = [str(_HERE / "older_worker.py")]
    return jobs
