"""Where built kernels and compiled graphs persist between processes."""

import hashlib
import json
import logging
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKSUM = ".sha256"
# By this process. The folder cannot tell, since other nodes may write to it.
written: list[Path] = []


def cache_directory() -> Path:
    if chosen := os.environ.get("FORCEBENCH_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "forcebench"


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def writable_directory() -> Path:
    """The cache, or a temporary folder if that is read-only."""
    directory = cache_directory()
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return directory if os.access(directory, os.W_OK) else Path(_instead_of(directory).name)


def cached_file(name: str, write: Callable[[Path], object]) -> Path:
    """The cache entry `name`, written first if it is missing or damaged.

    The lock saves a second process the work; the rename means that no process ever sees half a
    file, even after a kill.
    """
    if _is_sound(path := cache_directory() / name):
        return path
    path = writable_directory() / name
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):  # another user's, in a shared cache
        path = Path(_instead_of(path.parent).name, path.name)
    with locked(f"{path}.lock"):
        if not _is_sound(path):
            partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
            try:
                write(partial)
                Path(f"{path}{CHECKSUM}").write_text(file_hash(partial))
                partial.replace(path)
                written.append(path)
            finally:
                partial.unlink(missing_ok=True)
    return path


def is_cached(name: str) -> bool:
    return _is_sound(cache_directory() / name)


@contextmanager
def locked(path: str | Path) -> Iterator[bool]:
    """Whether the lock is held: NFS without its lock service, and some Lustre mounts, refuse."""
    from filelock import FileLock

    with ExitStack() as stack:
        is_held = False
        with suppress(OSError, NotImplementedError):
            is_held = bool(stack.enter_context(FileLock(path)))
        yield is_held


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_sound(path: Path) -> bool:
    """Asked before every use, as loading a library that is cut short kills the process."""
    try:
        return Path(f"{path}{CHECKSUM}").read_bytes() == file_hash(path).encode()
    except OSError:
        return False


@cache
def _instead_of(directory: Path) -> TemporaryDirectory[str]:
    logging.getLogger("forcebench").warning(
        "cannot write to %s, so what is built now is not kept; set FORCEBENCH_CACHE", directory
    )
    return TemporaryDirectory(prefix="forcebench-")
