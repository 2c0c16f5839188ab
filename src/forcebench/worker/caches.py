"""Whether set-up built its kernels and graphs, or found them on disk."""

import os
from getpass import getuser
from pathlib import Path
from tempfile import gettempdir

from forcebench.core.cache import cache_directory
from forcebench.gate.reference import CACHE_FOLDER


def built_files() -> set[Path]:
    """Our own cache entries, and Inductor's libraries. The gate's references are not set-up."""
    ours = cache_directory()
    inductor = Path(
        os.environ.get("TORCHINDUCTOR_CACHE_DIR") or f"{gettempdir()}/torchinductor_{getuser()}"
    )
    found = set(inductor.rglob("*.so"))
    for entry in set(ours.glob("*")) - {ours / CACHE_FOLDER, inductor}:
        found |= {entry, *entry.rglob("*")}
    return {path for path in found if path.suffix not in (".lock", ".pyc") and path.is_file()}


def cache_state(before: set[Path], compilations: int) -> str | None:
    """Cold or warm, since `built_files` gave `before`; None if set-up had nothing to build."""
    if built_files() - before:
        return "cold"
    mapped = Path("/proc/self/maps")
    has_kernels = mapped.exists() and f"{cache_directory().resolve()}/" in mapped.read_text()
    return "warm" if compilations or has_kernels else None
