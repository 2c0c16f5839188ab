"""One fresh worker, and the record of it however it ends."""

import errno
import json
import os
import shutil
import signal
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from forcebench.core.cache import cache_directory
from forcebench.errors import InputError
from forcebench.records import Record, blank_record, write_json
from forcebench.runner import memory
from forcebench.runner.jobs import Job
from forcebench.runner.privacy import public_config, public_text, without_paths
from forcebench.runner.process import Ending, supervise

_LOG_BYTES = 200_000
_OUT_OF_MEMORY = ("MemoryError", "std::bad_alloc", "annot allocate memory", "can't allocate memory")


def measure(job: Job, run: str, repeat: int, profile: Path) -> tuple[Record, str]:
    """The record and the worker's log. Raises InputError if the worker refuses its input."""
    if job.unavailable:
        measured, log = {"status": "unavailable", "reason": job.unavailable}, ""
    else:
        with TemporaryDirectory(dir=job.workload.path.parent) as folder:
            measured, log = _run_worker(job, Path(folder), profile)
            if measured["status"] != "ok":
                _require_disk_space(f"{measured.get('reason')}\n{log}", Path(folder))
    record = without_paths(blank_record() | measured)
    reason = measured.get("reason") and public_text(measured["reason"])
    date = datetime.now(UTC).isoformat(timespec="seconds")
    environment = job.torch | record["environment"] | job.provenance | {"date": date}
    return record | {
        "cell": job.cell.axes,
        "reason": reason,
        "expected": job.cell.declared.under(environment).expected(record["status"], reason),
        "run": run,
        "repeat": repeat,
        "atoms": record["atoms"] or job.workload.atoms,
        "config": public_config(job.cell.config),
        "environment": environment,
    }, public_text(log)


def _run_worker(job: Job, folder: Path, profile: Path) -> tuple[Record, str]:
    config = job.cell.config
    request, result, log_file = folder / "job.json", folder / "result.json", folder / "log"
    limit = config["memory_limit"] * 1e9 if config["memory_limit"] else memory.default_limit()
    if config["profile"]:
        profile.mkdir(parents=True, exist_ok=True)
    write_json(
        request,
        {
            "config": config,
            "workload": str(job.workload.path),
            "result": str(result),
            "profile": str(profile.absolute()) if config["profile"] else None,
            "checkpoint": job.checkpoint and str(job.checkpoint),
        },
    )
    command = [job.python, "-m", "forcebench.worker", str(request)]
    ending = supervise(command, job.environment, log_file, config["time_limit"], limit)
    with log_file.open("rb") as file:
        file.seek(max(0, log_file.stat().st_size - _LOG_BYTES))
        log = file.read().decode(errors="replace")
    # The result is written last and whole, so it stands even if the exit then hangs or crashes.
    if result.exists():
        return json.loads(result.read_text(encoding="utf-8")), log
    return _failure(ending, log), log


def _require_disk_space(said: str, scratch: Path) -> None:
    """A full disk says nothing about the cell, so it must not become a record that is reused."""
    for folder in filter(Path.exists, (scratch.parents[1], cache_directory())):
        if not shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    for number in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(number) in said:
            raise OSError(number, os.strerror(number), f"{cache_directory()} or {gettempdir()}")


def _failure(ending: Ending, log: str) -> Record:
    if ending.status:
        return {"status": ending.status, "reason": ending.reason}
    lines = log.strip().splitlines() or ["it printed nothing"]
    if ending.returncode == 2:
        raise InputError(lines[-1])
    if ending.returncode < 0:
        cause = f"{-ending.returncode} ({signal.strsignal(-ending.returncode)})"
        reason = f"the worker was killed by signal {cause}"
    else:
        reason = f"the worker exited with status {ending.returncode} and no result: {lines[-1]}"
    exhausted = any(sign in line for line in lines[-100:] for sign in _OUT_OF_MEMORY)
    return {"status": "out_of_memory" if exhausted else "error", "reason": reason}
