"""Runs cells one process at a time, with the repeats interleaved."""

import os
import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from filelock import FileLock, Timeout
from rich.console import Console

from forcebench.errors import InputError
from forcebench.records import Record, read_record
from forcebench.runner.cells import Cell
from forcebench.runner.jobs import Job, JobFactory
from forcebench.runner.measure import measure
from forcebench.runner.progress import ProgressDisplay
from forcebench.runner.store import Store


@dataclass
class Measured:
    """A cell's record files, one per process, or the reason why its worker refused the input."""

    cell: Cell
    paths: list[Path] = field(default_factory=list)
    refusal: str | None = None

    def records(self) -> list[Record]:
        return [record for path in self.paths if (record := read_record(path))]

    @property
    def failed(self) -> bool:
        return bool(self.refusal) or any(record["status"] != "ok" for record in self.records())


def run_cells(cells: Sequence[Cell], console: Console) -> list[Measured]:
    run = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(2)}"
    results = [Measured(cell) for cell in cells]
    with TemporaryDirectory(prefix="forcebench-") as scratch:
        repeats = [cell.config["repeats"] for cell in cells]
        display, factory = ProgressDisplay(console, sum(repeats)), JobFactory(Path(scratch))
        factory.validate(cells)  # at once, though another run may keep the machine for an hour
        with _machine_to_ourselves(display):
            jobs = factory.jobs(cells)
        store = Store(Path(cells[0].config["out"]).expanduser(), run)
        with display:
            # Each cell once before any cell twice: a drift in the machine then hits all alike.
            for repeat in range(max(repeats)):
                for job, result, count in zip(jobs, results, repeats, strict=True):
                    if repeat < count and not result.failed:
                        _run_process(job, repeat, result, store, display)
                        display.drop(count - repeat - 1 if result.failed else 0)
    if store.superseded:
        folder = store.directory / "superseded"
        console.print(f"Moved {store.superseded} older record(s) of these cells to {folder}")
    return results


def _run_process(
    job: Job, repeat: int, result: Measured, store: Store, display: ProgressDisplay
) -> None:
    label = job.cell.name + (f" #{repeat + 1}" if job.cell.config["repeats"] > 1 else "")
    with _machine_to_ourselves(display):
        path = reused = store.reusable(job, repeat)
        if path is None:
            display.start(label)
            profile = store.directory / "profiles" / store.new_path(job, repeat).stem
            try:
                record, log = measure(job, store.run_of(job), repeat, profile)
            except InputError as error:
                result.refusal = str(error)
                display.refuse(label)
                return
            path = store.save(job, record, log)
        result.paths.append(path)
        display.finish(label, result.records()[-1], reused=bool(reused))


def _machine_to_ourselves(display: ProgressDisplay) -> AbstractContextManager[object]:
    """Two workers at once would spoil each other's times, whichever launcher started them."""
    lock = FileLock(Path(gettempdir()) / f"forcebench-{os.getuid()}.lock")
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        display.wait()
        return lock.acquire(poll_interval=0.5)
