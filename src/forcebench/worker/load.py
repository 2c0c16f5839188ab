"""How much other work ran on a worker's cores while it was timed. Linux only."""

import os
import time
from contextlib import suppress
from pathlib import Path

# The kernel counts in ticks of 10 ms, so a shorter stretch says little.
_SHORTEST = 0.2  # seconds
_QUIET_CORES = 0.3
_QUIET_SHARE = 0.1


class LoadMeter:
    """Adds up its `with` blocks."""

    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
        self._wall = self._others = 0.0

    def __enter__(self) -> None:
        self._add(-1)

    def __exit__(self, *_: object) -> None:
        self._add(+1)

    def fields(self) -> dict[str, float | bool | None]:
        """`other_load` is in cores, on average."""
        if self._wall < _SHORTEST or not self._busy_seconds():
            return {"other_load": None, "noisy": None}
        load = round(max(self._others / self._wall, 0.0), 2)
        return {
            "other_load": load,
            "noisy": load > max(_QUIET_CORES, _QUIET_SHARE * len(self._cores)),
        }

    def _add(self, sign: int) -> None:
        self._wall += sign * time.monotonic()
        self._others += sign * (self._busy_seconds() - _own_seconds())

    def _busy_seconds(self) -> float:
        """Time that a hypervisor gave to other guests counts too."""
        table, ticks = Path("/proc/stat"), 0
        names = {f"cpu{core}" for core in self._cores}
        for line in table.read_text().splitlines() if table.exists() else ():
            name, *counts = line.split()
            if name in names:
                user, nice, system, _idle, _waiting, *interrupts_and_stolen = map(int, counts[:8])
                ticks += user + nice + system + sum(interrupts_and_stolen)
        return ticks / os.sysconf("SC_CLK_TCK")


def _own_seconds() -> float:
    """With those of the processes that it has started and that still run, such as a trainer."""
    stats = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has just ended
            stats[path.parent.name] = path.read_bytes().rpartition(b")")[2].decode().split()
    family, ticks = [str(os.getpid())], 0
    for parent in family:
        children = [pid for pid, fields in stats.items() if fields[1:2] == [parent]]
        ticks += sum(int(count) for pid in children for count in stats[pid][11:15])
        family += children
    return sum(os.times()[:4]) + ticks / os.sysconf("SC_CLK_TCK")
