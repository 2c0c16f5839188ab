"""One command under a time limit and a memory cap, which leaves no process behind."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from forcebench.runner import memory

# Seconds between two looks at a process. After a longer gap, the whole job had been suspended.
_LONGEST_GAP = 2.0


class Process:
    """Limits are in resident bytes, and in seconds while it is not paused."""

    def __init__(
        self, child: "subprocess.Popen[bytes]", time_limit: float, memory_limit: float
    ) -> None:
        self.child, self._time_limit, self._memory_limit = child, time_limit, memory_limit
        # A status and a reason, if it was stopped for its time or its memory.
        self.stopped: tuple[str, str] | None = None
        self._kills_before = memory.kernel_kills()
        self._seconds, self._seen_at = 0.0, time.monotonic()
        memory.offer_first(child.pid)

    def has_ended(self) -> bool:
        """Call it often while the process runs: this is where the limits are enforced."""
        if self.child.poll() is not None:
            was_killed = self.child.returncode == -signal.SIGKILL and not self.stopped
            if was_killed and memory.kernel_kills() > self._kills_before:
                self.stopped = "out_of_memory", "the system ran out of memory and killed the worker"
            return True
        before, self._seen_at = self._seen_at, time.monotonic()
        self._seconds += min(self._seen_at - before, _LONGEST_GAP)
        if self._seconds > self._time_limit:
            self.stopped = "timeout", f"the worker passed its time limit of {self._time_limit:g} s"
        elif memory.resident_bytes(self.child.pid) > self._memory_limit:
            limit = f"{self._memory_limit / 1e9:.3g} GB"
            self.stopped = "out_of_memory", f"the worker passed its memory limit of {limit}"
        if self.stopped:
            self.child.kill()
        return bool(self.stopped)

    def pause(self) -> None:
        """By a signal, since the idle threads of OpenMP and ONNX Runtime would go on spinning."""
        self.child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._seen_at = time.monotonic()
        self.child.send_signal(signal.SIGCONT)


@contextmanager
def guarded(
    command: Sequence[str], environment: Mapping[str, str], log: Path
) -> Iterator["subprocess.Popen[bytes]"]:
    """The command in a process group, compilers included, that cannot outlive this block.

    The group's leader waits on a pipe from this process. The pipe closes even after `kill -9`,
    when no code of ours runs, and the leader then kills its own group. It ignores the hang-up that
    the kernel sends first if a member is paused.
    """
    leader = ["/bin/sh", "-c", "trap '' HUP; read _; kill -s KILL 0"]
    with subprocess.Popen(leader, stdin=subprocess.PIPE, process_group=0) as guard:
        with log.open("wb") as output:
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
