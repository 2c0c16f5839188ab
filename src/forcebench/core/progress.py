"""The stages of long work, through `logging` and on a terminal."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

QUIET_SECONDS = 1.0

_log = logging.getLogger("forcebench")


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Logged at INFO. A terminal shows it too, once it has lasted longer than a moment."""
    start, line = perf_counter(), f"forcebench: {name} ...\n"
    _log.info("%s ...", name)
    notice = threading.Timer(QUIET_SECONDS, sys.stderr.write, [line])
    if sys.stderr.isatty():
        notice.start()
    try:
        yield
    finally:
        notice.cancel()
    _log.info("%s took %.1f s", name, perf_counter() - start)
