"""One fresh worker, which times a burst when it is told to, and its record however it ends."""

import errno
import json
import os
import select
import shutil
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from forcebench.core.cache import cache_directory
from forcebench.errors import InputError
from forcebench.records import Record, blank_record, write_json
from forcebench.runner import memory
from forcebench.runner.jobs import Job
from forcebench.runner.own_code import keep_paths
from forcebench.runner.privacy import public_config, public_text, without_paths
from forcebench.runner.process import Process, guarded

_POLL_SECONDS = 0.05
_LOG_BYTES = 200_000
_OUT_OF_MEMORY = ("MemoryError", "std::bad_alloc", "annot allocate memory", "can't allocate memory")


class Worker(ExitStack):
    """Starts at once. Leaving its `with` block, or `close`, ends it and all that it started."""

    def __init__(self, job: Job, profile: Path) -> None:
        super().__init__()
        self.job, config = job, job.cell.config
        self.medians: list[float] = []  # of its bursts so far
        self.is_waiting = False  # for its next turn
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(dir=job.workload.path.parent)))
            self._result, self._log = folder / "result.json", folder / "log"
            pipes = {name: folder / name for name in ("go", "done")}
            for path in pipes.values():
                os.mkfifo(path)
            # Open both ways, so that neither pipe blocks or breaks, whatever the worker does.
            self._go, self.done = (stack.enter_context(x.open("r+b", 0)) for x in pipes.values())
            if config["profile"]:
                profile.mkdir(parents=True, exist_ok=True)
            request = {
                "config": config,
                "started": time.time(),
                "workload": str(job.workload.path),
                "result": str(self._result),
                "profile": str(profile.absolute()) if config["profile"] else None,
                "checkpoint": job.checkpoint and str(job.checkpoint),
                "turns": {name: str(path) for name, path in pipes.items()},
            }
            write_json(folder / "job.json", request)
            limit = memory.limit(config["memory_limit"])
            command = [job.python, *job.program, str(folder / "job.json")]
            child = stack.enter_context(guarded(command, job.environment, self._log))
            self.process = Process(child, config["time_limit"], limit)
            self.push(stack.pop_all())

    def wake(self, for_a_burst: bool) -> None:
        """Otherwise it goes on to its last checks."""
        self.is_waiting = False
        self.process.resume()
        self._go.write(b"1" if for_a_burst else b"0")

    def pause(self) -> None:
        """When `done` can be read."""
        self.medians += map(float, self.done.readline().split())
        self.process.pause()
        self.is_waiting = True

    def outcome(self) -> tuple[Record, str]:
        """What it measured, and its log. Raises InputError if it refused its input."""
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - _LOG_BYTES))
            log = file.read().decode(errors="replace")
        # The result is written last and whole, so it stands even if the exit then hangs or crashes.
        if self._result.exists():
            measured = json.loads(self._result.read_text(encoding="utf-8"))
            if paths := measured.pop("paths_read", None):
                keep_paths(self.job, measured["environment"]["files"], paths)
        else:
            measured = _failure(self.process, log)
        if measured["status"] != "ok":
            _require_disk_space(f"{measured.get('reason')}\n{log}", self._log.parent)
        return measured, public_text(log)


def wait_for(workers: Sequence[Worker]) -> None:
    """Until each has ended, or waits for its turn."""
    while running := [one for one in workers if not (one.is_waiting or one.process.has_ended())]:
        ready = select.select([one.done for one in running], [], [], _POLL_SECONDS)[0]
        for worker in running:
            if worker.done in ready:
                worker.pause()


def completed(measured: Record, job: Job, run: str, repeat: int) -> Record:
    """With what the runner knows, and without what must not be published."""
    record = without_paths(blank_record() | measured)
    reason = measured.get("reason") and public_text(measured["reason"])
    date = datetime.now(UTC).isoformat(timespec="seconds")
    # What the worker found stands over what the runner expected.
    environment = job.torch | job.provenance | record["environment"] | {"date": date}
    return record | {
        "cell": job.cell.axes,
        "reason": reason,
        "expected": job.cell.declared.under(environment).expected(record["status"], reason),
        "run": run,
        "repeat": repeat,
        "atoms": record["atoms"] or job.workload.atoms,
        "config": public_config(job.cell.config),
        "environment": environment,
    }


def _require_disk_space(said: str, scratch: Path) -> None:
    """A full disk says nothing about the cell, so it must not become a record that is reused."""
    for folder in filter(Path.exists, (scratch.parents[1], cache_directory())):
        if not shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    for number in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(number) in said:
            raise OSError(number, os.strerror(number), f"{cache_directory()} or {gettempdir()}")


def _failure(process: Process, log: str) -> Record:
    if process.stopped:
        return dict(zip(("status", "reason"), process.stopped, strict=True))
    lines, code = log.strip().splitlines() or ["it printed nothing"], process.child.returncode
    if code == 2:
        raise InputError(lines[-1])
    if code < 0:
        reason = f"the worker was killed by signal {-code} ({signal.strsignal(-code)})"
    else:
        reason = f"the worker exited with status {code} and no result: {lines[-1]}"
    exhausted = any(sign in line for line in lines[-100:] for sign in _OUT_OF_MEMORY)
    return {"status": "out_of_memory" if exhausted else "error", "reason": reason}
