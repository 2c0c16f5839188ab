"""The workers of cells that are compared stay alive together, and time bursts in turn."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import combinations

from forcebench.errors import InputError
from forcebench.records import Record
from forcebench.runner import memory
from forcebench.runner.jobs import Job
from forcebench.runner.measure import Worker, wait_for
from forcebench.runner.pairing import needs_more_bursts

_MOST_BURSTS = 3  # times `min_samples`
# A device may serve one process at a time, as a GPU in exclusive mode or an IPU does.
_ON_THE_HOST = ("cpu", "aoti", "onnxruntime")


class Turns:
    """`ended` gets each job once, with what it measured and its log, or with its refusal.

    `refine` adds bursts while a ratio is unsteady. `overlap` lets the workers set up and make their
    last checks at the same time, which spoils only `setup_seconds`.
    """

    def __init__(
        self,
        start: Callable[[Job], Worker],
        ended: Callable[[Job, Record | InputError, str], None],
        refine: bool = False,
        overlap: bool = False,
    ) -> None:
        self._start, self._ended, self._refine, self._overlap = start, ended, refine, overlap
        self._crowded_out: list[Job] = []

    def measure(self, jobs: Sequence[Job]) -> None:
        """As many at a time as the memory holds."""
        pending = list(jobs)
        while pending:
            self._together(pending)
            while self._crowded_out:
                self._together([self._crowded_out.pop(0)])

    def _together(self, pending: list[Job]) -> None:
        """Takes the first of the jobs off the list, and those after it for which there is room."""
        self._group, self._alive = secrets.token_hex(8), list[Worker]()
        self._in_company = set[Worker]()
        crowded_out = len(self._crowded_out)
        with ExitStack() as stack:
            while pending and self._has_room() and len(self._crowded_out) == crowded_out:
                self._alive.append(stack.enter_context(self._start(pending.pop(0))))
                self._in_company.update(self._alive[1:] and self._alive)
                if not (self._overlap and pending):
                    self._wait()
            self._wait()
            self._alternate()
            for worker in list(self._alive):
                worker.wake(for_a_burst=False)
                if not self._overlap:
                    self._wait()
            self._wait()

    def _alternate(self) -> None:
        least = max((one.job.cell.config["min_samples"] for one in self._alive), default=0)
        for turn in range(least * (_MOST_BURSTS if self._refine else 1)):
            pairs = combinations((worker.medians for worker in self._alive), 2)
            if turn >= least and not any(needs_more_bursts(*pair) for pair in pairs):
                break
            # Back and forth, so that a steady drift favours none of them.
            for worker in self._alive[:: -1 if turn % 2 else 1]:
                worker.wake(for_a_burst=True)
                self._wait()

    def _has_room(self) -> bool:
        """For one more that is twice as large as any so far."""
        sizes = [memory.resident_bytes(worker.process.child.pid) for worker in self._alive]
        return not sizes or memory.default_limit() > 2 * max(sizes)

    def _wait(self) -> None:
        wait_for(self._alive)
        for worker in [one for one in self._alive if not one.is_waiting]:
            self._alive.remove(worker)
            with worker:
                try:
                    measured, log = worker.outcome()
                except InputError as refusal:
                    self._ended(worker.job, refusal, "")
                    continue
            if worker in self._in_company and _may_be_crowded_out(worker.job, measured["status"]):
                self._crowded_out.append(worker.job)
            else:
                group = self._group if measured.get("bursts") else None
                self._ended(worker.job, measured | {"burst_group": group}, log)


def _may_be_crowded_out(job: Job, status: str) -> bool:
    """Such a failure beside other workers is no verdict on the cell, which gets a try alone."""
    on_a_device = job.cell.axes["target"] not in _ON_THE_HOST
    return status == "out_of_memory" or (on_a_device and status in ("error", "unavailable"))
