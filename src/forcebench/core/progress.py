"""The stages of long work, through `logging` and on a terminal."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from time import perf_counter
from typing import TypeVar

from forcebench.core.cache import cache_directory

QUIET_SECONDS = 1.0

Item = TypeVar("Item")

_log = logging.getLogger("forcebench")


def say(line: str) -> None:
    """Not through `logging` or `warnings`, which the trainers redirect and filter."""
    print(f"forcebench: {line}", file=sys.stderr, flush=True)


@cache
def announce_build(what: str) -> None:
    """Once in a process, and to its own standard error, which is a batch job's log."""
    line = f"building {what}, which can take minutes; later runs start from {cache_directory()}"
    print(f"forcebench: {line}", file=sys.__stderr__, flush=True)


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


def counted(name: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    """A terminal shows the share that is done. rich would draw from `random`, and take stdout."""
    start, line = perf_counter(), ""
    for done, item in enumerate(items, 1):
        if sys.stderr.isatty() and (seconds := perf_counter() - start) >= QUIET_SECONDS:
            left = seconds * (total - done) / done
            line = f"forcebench: {name} {done / total:.0%}, {left:.0f} s left".ljust(len(line))
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        yield item
    if line:
        print(file=sys.stderr)
