"""Where built kernels and compiled graphs persist between processes."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path


def cache_directory() -> Path:
    if chosen := os.environ.get("FORCEBENCH_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "forcebench"


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def cached_file(name: str, write: Callable[[Path], object]) -> Path:
    """The cache entry `name`, written first if it is missing.

    The lock saves a second process the work; the rename means that no process ever sees half a
    file, even after a kill.
    """
    from filelock import FileLock

    path = cache_directory() / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
                try:
                    write(partial)
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
    return path
