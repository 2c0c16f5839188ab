"""glibc hands a step's freed tensors back to the system, and the next step faults them in again."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
# Larger blocks still go back at once. Keeping them too would leave holes that raise the peak.
_LARGEST_KEPT = 32 * 2**20


def keep_freed_memory() -> None:
    """Unless the user has tuned the allocator. Another one, if preloaded, takes no notice."""
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ)
    is_tuned |= "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if not is_tuned and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT)
        libc.mallopt(_TRIM_THRESHOLD, -1)  # never
