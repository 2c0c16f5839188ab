"""`python plan.py FOLDER`: prints a commit's jobs for the cells in FOLDER/cells.json.

In forcebench's own repository the names below are that commit's, which may be older than this file.
"""

import json
import sys
from pathlib import Path
from typing import Any

from forcebench.runner.cells import build_cell
from forcebench.runner.jobs import JobFactory
from forcebench.runner.suites import Entry

_FIELDS = ("workload", "provenance", "python", "environment", "torch", "checkpoint", "unavailable")


def planned(factory: JobFactory, settings: dict[str, Any]) -> dict[str, Any] | str:
    """The job's fields, or why this commit has no such cell."""
    try:
        (job,) = factory.jobs([build_cell(Entry(settings, []))])
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    fields = {field: getattr(job, field) for field in _FIELDS}
    return fields | {"axes": job.cell.axes, "config": job.cell.config}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    factory, cells = JobFactory(folder), json.loads((folder / "cells.json").read_text())
    jobs = {name: planned(factory, settings) for name, settings in cells.items()}
    print(f"\n{json.dumps(jobs, default=str)}")  # to no file, as it holds every variable
