"""Handing the free pages of glibc's heap back to the system. Other allocators are left alone."""

import ctypes
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_POLL_SECONDS = 0.02
# Below this rise, a warm heap stays warm.
_ALLOWED_KILOBYTES = 500_000


def trim_heap() -> None:
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def trimming_heap() -> Iterator[None]:
    """Trims whenever the process reaches a new peak, well above the one that it came with."""
    ended = threading.Event()

    def watch(allowed: int) -> None:
        while not ended.wait(_POLL_SECONDS):
            if _peak_kilobytes() > allowed:
                trim_heap()
                allowed = _peak_kilobytes()

    watcher = threading.Thread(target=watch, args=[_peak_kilobytes() + _ALLOWED_KILOBYTES])
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _peak_kilobytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
