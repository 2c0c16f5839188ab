"""Which cells are measured together, in which order, and how many times."""

import os
import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import combinations, count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from filelock import FileLock, Timeout
from rich.console import Console

from forcebench.core.cache import digest
from forcebench.core.machine import usable_cores
from forcebench.errors import InputError
from forcebench.records import Record, read_record
from forcebench.runner.cells import Cell
from forcebench.runner.jobs import Job, JobFactory
from forcebench.runner.measure import Worker, completed
from forcebench.runner.pairing import PROCESSES_FOR_INTERVAL, bursts_of, needs_more_processes
from forcebench.runner.progress import ProgressDisplay
from forcebench.runner.store import Store
from forcebench.runner.turns import Turns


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
    with TemporaryDirectory(prefix="forcebench-") as scratch:
        schedule, factory = Schedule(cells, console), JobFactory(Path(scratch))
        factory.validate(cells)  # at once, though another run may keep the machine for an hour
        with schedule.machine_to_ourselves():
            jobs = factory.jobs(cells)
        rivals = defaultdict(list)
        for job in jobs:
            work = [
                job.cell.config[key] for key in ("task", "system", "dtype", "seed", "allocator")
            ]
            rivals[job.cell.family, digest(work)].append(job)
        return schedule.run(list(rivals.values()))


def _machine_to_ourselves(display: ProgressDisplay) -> AbstractContextManager[object]:
    """Two workers at once would spoil each other's times, whichever launcher started them."""
    # Many clusters give each job its own TMPDIR.
    folder = "/tmp" if os.access("/tmp", os.W_OK) else gettempdir()
    lock = FileLock(os.environ.get("FORCEBENCH_LOCK") or f"{folder}/forcebench-{os.getuid()}.lock")
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        display.wait()
        return lock.acquire(poll_interval=0.5)


class Schedule:
    def __init__(self, cells: Sequence[Cell], console: Console) -> None:
        self._console, self._started = console, time.monotonic()
        self._display = ProgressDisplay(console, sum(cell.config["repeats"] for cell in cells))
        self._results = {cell: Measured(cell) for cell in cells}

    def run(
        self, groups: Sequence[Sequence[Job]], overlap: bool = False, factor: float | None = None
    ) -> list[Measured]:
        """The jobs of a group are compared with each other.

        `overlap` is that of `Turns`, and `factor` that of `needs_more_processes`.
        """
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(2)}"
        self._store = Store({job.out for group in groups for job in group}, name)
        with self._display:
            # Each cell once before any cell twice: a drift in the machine then hits all alike.
            for repeat in count():
                is_done = True
                for group in groups:
                    if due := self._due(group, repeat, factor):
                        # Which of two workers starts first can decide where its memory lies.
                        self._run_once(due[:: -1 if repeat % 2 else 1], repeat, overlap)
                        is_done = False
                if is_done:
                    break
        for folder, moved in self._store.superseded.items():
            self._console.print(f"Moved {moved} older record(s) of these cells to {folder}")
        return list(self._results.values())

    def machine_to_ourselves(self) -> AbstractContextManager[object]:
        return _machine_to_ourselves(self._display)

    def _due(self, group: Sequence[Job], repeat: int, factor: float | None) -> list[Job]:
        """Those within their `repeats`, and both sides of a wide ratio while the budget lasts."""
        sound = [job for job in group if not self._results[job.cell].failed]
        due = {job for job in sound if repeat < job.cell.config["repeats"]}
        bursts = {
            job: bursts_of(self._results[job.cell].records())
            for job in sound
            if job not in due and self._is_refined(job)
        }
        wide = {
            job
            for pair in combinations(bursts, 2)
            if needs_more_processes(bursts[pair[0]], bursts[pair[1]], factor)
            for job in pair
        }
        self._display.add(len(wide))
        return [job for job in sound if job in due | wide]

    def _is_refined(self, job: Job) -> bool:
        config, age = job.cell.config, time.monotonic() - self._started
        return config["repeats"] >= PROCESSES_FOR_INTERVAL and age < config["budget_seconds"]

    def _run_once(self, jobs: Sequence[Job], repeat: int, overlap: bool) -> None:
        store, display = self._store, self._display

        def label(job: Job) -> str:
            return job.cell.name + (f" #{repeat + 1}" if job.cell.config["repeats"] > 1 else "")

        def start(job: Job) -> Worker:
            display.start(label(job))
            return Worker(job, job.out / "profiles" / store.new_path(job, repeat).stem)

        def ended(job: Job, outcome: Record | InputError | Path, log: str = "") -> None:
            result, is_reused = self._results[job.cell], isinstance(outcome, Path)
            if isinstance(outcome, InputError):
                result.refusal = str(outcome)
                display.refuse(label(job))
            else:
                if not isinstance(outcome, Path):
                    outcome = store.save(
                        job, completed(outcome, job, store.run_of(job), repeat), log
                    )
                result.paths.append(outcome)
                display.finish(label(job), result.records()[-1], is_reused)
            if result.failed:
                display.add(min(repeat + 1 - job.cell.config["repeats"], 0))

        with self.machine_to_ourselves():
            missing = []
            for job in jobs:
                if path := store.reusable(job, repeat):
                    ended(job, path)
                elif job.unavailable:
                    ended(job, {"status": "unavailable", "reason": job.unavailable})
                else:
                    missing.append(job)
            threads = sum(job.cell.config["threads"] for job in missing)
            overlap = overlap and threads <= usable_cores()
            Turns(start, ended, any(map(self._is_refined, missing)), overlap).measure(missing)
