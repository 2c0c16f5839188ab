"""Whether set-up built its kernels and graphs, or found them on disk."""

import os
from getpass import getuser
from pathlib import Path
from tempfile import gettempdir

import torch

from forcebench.core.cache import cache_directory, written
from forcebench.gate.reference import CACHE_FOLDER


def built_files() -> set[Path]:
    """What this process wrote to our cache, and all in torch's. References are not set-up."""
    inductor = Path(
        os.environ.get("TORCHINDUCTOR_CACHE_DIR") or f"{gettempdir()}/torchinductor_{getuser()}"
    )
    found = {path for path in written if path.parent.name != CACHE_FOLDER}
    if torch.cuda.is_initialized():
        found |= {path for path in (cache_directory() / "triton").rglob("*") if path.is_file()}
    return found | set(inductor.rglob("*.so"))


def cache_state(before: set[Path], compilations: int) -> str | None:
    """Cold or warm, since `built_files` gave `before`; None if set-up had nothing to build."""
    maps = Path("/proc/self/maps")
    loaded = os.fsdecode(maps.read_bytes()) if maps.exists() else None
    for path in built_files() - before:
        # A new library that this process has not loaded is another node's.
        if path in written or path.suffix != ".so" or not loaded or str(path.resolve()) in loaded:
            return "cold"
    return "warm" if compilations or f"{cache_directory().resolve()}/" in (loaded or "") else None
