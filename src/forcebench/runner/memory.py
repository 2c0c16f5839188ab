"""What Linux says about memory. Elsewhere nothing is known, and so nothing is capped."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

# The rest is room for the compilers, and for what a worker allocates between two looks at it.
_SHARE = 0.9
_CGROUPS = Path("/sys/fs/cgroup")


def limit(gigabytes: float | None) -> float:
    return gigabytes * 1e9 if gigabytes else default_limit()


def default_limit() -> float:
    """Most of what is free now, on the machine or in the container or batch job."""
    available = _number(Path("/proc/meminfo"), r"MemAvailable:\s+(\d+)", math.inf) * 1024
    limits = [available, _number(_CGROUPS / "memory/memory.limit_in_bytes", r"(\d+)", math.inf)]
    own = re.search(r"^0::/(.*)", _text(Path("/proc/self/cgroup")), re.MULTILINE)
    group = Path(own[1] if own else "")
    for folder in (group, *group.parents):
        limit = _number(_CGROUPS / folder / "memory.max", r"(\d+)", math.inf)
        limits.append(limit - _number(_CGROUPS / folder / "memory.stat", r"^anon (\d+)", 0))
    return _SHARE * min(limits)


def resident_bytes(pid: int) -> float:
    return _number(Path(f"/proc/{pid}/statm"), r"^\d+ (\d+)", 0) * os.sysconf("SC_PAGE_SIZE")


def kernel_kills() -> float:
    """How many processes the kernel has killed for memory since it started."""
    return _number(Path("/proc/vmstat"), r"^oom_kill (\d+)", 0)


def offer_first(pid: int) -> None:
    """If memory runs out all the same, the kernel should kill this process and no other."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def _number(path: Path, pattern: str, otherwise: float) -> float:
    found = re.search(pattern, _text(path), re.MULTILINE)
    return int(found[1]) if found else otherwise


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
