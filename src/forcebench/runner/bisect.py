"""`forcebench bisect`: one cell in one interpreter, with the exit statuses of `git bisect run`."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from forcebench.errors import InputError, Unavailable
from forcebench.records import Record
from forcebench.runner.cells import Cell, plan
from forcebench.runner.interpreters import find_python, worker_environment
from forcebench.runner.overrides import parse_jobs
from forcebench.runner.progress import make_console, milliseconds
from forcebench.runner.schedule import run_cells

GOOD, BAD, UNTESTABLE = 0, 1, 125
# git would take our usual 2 for a bad commit, and go on.
ABORT = 128
_WORDS = {GOOD: "good", BAD: "bad", UNTESTABLE: "cannot be tested"}
_SAY_NOTHING_OF_TORCH = ("unavailable", "timeout", "out_of_memory")


def bisect(arguments: Sequence[str], reason: str | None, slower_than_ms: float | None) -> int:
    (job,) = parse_jobs(arguments)
    if slower_than_ms is not None and not slower_than_ms > 0:
        raise InputError(f"--slower-than takes milliseconds above 0, not {slower_than_ms:g}")
    with TemporaryDirectory(prefix="forcebench-") as folder, patch.dict(os.environ):
        # A tree that is built in place can change its code and keep its version.
        os.environ["FORCEBENCH_CACHE"] = str(Path(folder, "cache"))
        cells = plan([{"out": folder} | job | {"resume": False}])
        if len(cells) > 1:
            raise InputError(f"bisect tests one cell, and these arguments name {len(cells)}")
        if fault := _import_fault(cells[0], Path(folder)):
            status, why = UNTESTABLE, fault
        else:
            (result,) = run_cells(cells, make_console())
            if result.refusal:
                raise InputError(result.refusal)
            status, why = _judged(result.records(), reason, slower_than_ms)
    print(f"{_WORDS[status]}: {why}")
    return status


def _import_fault(cell: Cell, scratch: Path) -> str | None:
    try:
        python = find_python(cell.config)
    except Unavailable as error:  # a typing slip, which would skip every commit
        raise InputError(str(error)) from None
    command = [python, "-c", "import torch, forcebench.worker.cell"]
    environment = worker_environment(python, cell.config, scratch)
    try:
        subprocess.run(
            command,
            env=environment,
            capture_output=True,
            check=True,
            timeout=cell.config["time_limit"],
        )
    except subprocess.TimeoutExpired:
        return "importing torch hangs"
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip().splitlines() or ["it crashed"]
        return f"the worker does not import: {said[-1]}"
    return None


def _judged(
    records: list[Record], reason: str | None, slower_than_ms: float | None
) -> tuple[int, str]:
    last = records[-1]  # a failed cell is not repeated
    outcome = ": ".join(filter(None, [last["status"], last["reason"]]))
    if last["status"] != "ok" and reason and reason.lower() in outcome.lower():
        return BAD, outcome
    if last["status"] != "ok" and (
        reason or slower_than_ms or last["status"] in _SAY_NOTHING_OF_TORCH
    ):
        return UNTESTABLE, outcome
    if slower_than_ms:
        seconds = median(median(record["seconds"]) for record in records)
        return BAD if 1e3 * seconds > slower_than_ms else GOOD, f"{milliseconds(seconds)} ms a step"
    if reason or last["status"] == last["expected"]:
        return GOOD, outcome
    return BAD, f"not as declared: {outcome}"
