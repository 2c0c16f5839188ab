"""Runs one command under a time limit and a memory cap, and leaves no process behind."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from forcebench.runner import memory

_POLL_SECONDS = 0.05


class Ending(NamedTuple):
    """`status` and `reason` are set if the command was stopped for its time or its memory."""

    returncode: int
    status: str | None = None
    reason: str | None = None


def supervise(
    command: Sequence[str],
    environment: Mapping[str, str],
    log: Path,
    time_limit: float,
    memory_limit: float,
) -> Ending:
    """Limits are in seconds and in resident bytes."""
    kills_before = memory.kernel_kills()
    deadline = time.monotonic() + time_limit
    stopped = None
    with log.open("wb") as output, _guarded(command, environment, output.fileno()) as child:
        memory.offer_first(child.pid)
        while not stopped and child.poll() is None:
            if time.monotonic() > deadline:
                stopped = "timeout", f"the worker passed its time limit of {time_limit:g} s"
            elif memory.resident_bytes(child.pid) > memory_limit:
                stopped = (
                    "out_of_memory",
                    f"the worker passed its memory limit of {memory_limit / 1e9:.3g} GB",
                )
            else:
                time.sleep(_POLL_SECONDS)
    if not stopped and child.returncode == -signal.SIGKILL and memory.kernel_kills() > kills_before:
        stopped = "out_of_memory", "the system ran out of memory and killed the worker"
    return Ending(child.returncode, *(stopped or ()))


@contextmanager
def _guarded(
    command: Sequence[str], environment: Mapping[str, str], output: int
) -> Iterator["subprocess.Popen[bytes]"]:
    """The command in a process group, compilers included, that cannot outlive this block.

    The group's leader waits on a pipe from this process. The pipe closes even after `kill -9`,
    when no code of ours runs, and the leader then kills its own group.
    """
    leader = ["/bin/sh", "-c", "read _; kill -s KILL 0"]
    with subprocess.Popen(leader, stdin=subprocess.PIPE, process_group=0) as guard:
        child = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=guard.pid,
        )
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(guard.pid, signal.SIGKILL)
            child.kill()  # in case it left the group
            child.wait()
