"""The results folders: what can be reused, and where new records go. Nothing is overwritten."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from forcebench.errors import InputError
from forcebench.records import Record, is_measurement, read_record, write_json
from forcebench.records.identity import description, differences, part
from forcebench.runner import memory
from forcebench.runner.jobs import Job
from forcebench.runner.own_code import is_unchanged
from forcebench.runner.privacy import keep_private_paths

_SAME_LIMIT = 1.05  # the default follows the free memory, which is never quite the same


class Store:
    def __init__(self, directories: Iterable[Path], run: str) -> None:
        self.run = run
        self.superseded = Counter[Path]()  # how many records were moved to each folder
        self._read: dict[Path, Record | None] = {}
        self._saved: set[Path] = set()
        self._is_current: dict[tuple[Job, Path], bool] = {}
        for directory in directories:
            try:
                (directory / "records").mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"cannot write to out={directory}: {error.strerror}") from error

    def reusable(self, job: Job, repeat: int) -> Path | None:
        """This process's record from an earlier run, brought up to today's declared outcomes."""
        for path, record in self._current(job).items():
            if record["repeat"] == repeat:
                declared = job.cell.declared.under(record["environment"])
                expected = declared.expected(record["status"], record["reason"])
                if expected != record["expected"]:
                    record["expected"] = expected
                    write_json(path, record)
                return path
        return None

    def run_of(self, job: Job) -> str:
        """A resumed cell continues the run that began it, so its processes count as one set."""
        return next((record["run"] for record in self._current(job).values()), self.run)

    def new_path(self, job: Job, repeat: int) -> Path:
        return job.out / "records" / f"{job.slot}-{self.run}-{repeat}.json"

    def save(self, job: Job, record: Record, log: str) -> Path:
        """Write the record, and move the ones that it replaces to `superseded/`."""
        current = self._current(job)
        stale = [
            path
            for path, old in self._records(job).items()
            if path not in current
            and not _differs(old, job, "machine")
            and (is_measurement(record) or not is_measurement(old))
        ]
        path = self.new_path(job, record["repeat"])
        write_json(path, record)
        if record["status"] != "ok" and log:
            path.with_suffix(".log").write_text(log, encoding="utf-8")
        if record["status"] != "ok":
            keep_private_paths(record, job.cell.config)
        self._read[path] = record
        self._saved.add(path)
        for old in stale:
            if old != path:
                (folder := job.out / "superseded").mkdir(exist_ok=True)
                for file in (old, old.with_suffix(".log")):
                    with suppress(FileNotFoundError):  # no log, or another run has just moved it
                        file.rename(folder / file.name)
                self.superseded[folder] += 1
        return path

    def _current(self, job: Job) -> dict[Path, Record]:
        records = self._records(job)
        for path in records.keys() - self._saved:
            if (job, path) not in self._is_current:
                self._is_current[job, path] = self._can_reuse(records[path], job)
        return {
            path: record
            for path, record in records.items()
            if path in self._saved or self._is_current[job, path]
        }

    def _can_reuse(self, record: Record, job: Job) -> bool:
        """The fingerprint is what was asked for, and the description what the worker then ran."""
        return (
            record["environment"].get("fingerprint") == job.provenance["fingerprint"]
            and not _differs(record, job, "code", "checkpoint", "machine")
            and (job.cell.config["resume"] or record["run"] == self.run)
            and is_measurement(record)
            and not _may_fit_now(record, job)
            and is_unchanged(record, job)
        )

    def _records(self, job: Job) -> dict[Path, Record]:
        paths = sorted((job.out / "records").glob(f"{job.slot}-*.json"))
        for path in paths:
            if path not in self._read:
                self._read[path] = read_record(path)
        return {path: record for path in paths if (record := self._read[path])}


def _differs(record: Record, job: Job, *axes: str) -> bool:
    expected = description({"cell": job.cell.axes, "environment": job.provenance})
    return bool(differences(part(description(record), *axes), part(expected, *axes)))


def _may_fit_now(record: Record, job: Job) -> bool:
    """Only our own limit is known. The system's memory, or a GPU's, may have been others' then."""
    if record["status"] != "out_of_memory":
        return False
    passed = re.search(r"memory limit of (\S+) GB", record["reason"] or "")
    limit = memory.limit(job.cell.config["memory_limit"])
    return not passed or limit > _SAME_LIMIT * float(passed[1]) * 1e9
