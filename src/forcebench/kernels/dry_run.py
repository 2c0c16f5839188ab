"""A step in which no GPU kernel runs, so that all of them can be compiled side by side.

Which derivatives a step needs shows only as autograd asks for them, one after another.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path

import torch

from forcebench.core.cache import cached_file, digest
from forcebench.core.progress import announce_build, stage
from forcebench.kernels import triton_build
from forcebench.kernels.triton_build import Specialisation

# The kernels that the dry run of this thread has met, if there is one.
wanted_kernels = ContextVar[set[Specialisation] | None]("wanted_kernels", default=None)


@contextmanager
def dry_run() -> Iterator[None]:
    """Inside, a kernel fills its outputs with ones. At the end, all are compiled."""
    token = wanted_kernels.set(wanted := set[Specialisation]())
    try:
        with torch.autograd.set_multithreading_enabled(False):  # or backward has another thread
            yield
    finally:
        wanted_kernels.reset(token)
    longest_first = sorted(wanted, key=lambda kernel: -Path(kernel.path).stat().st_size)
    cores = len(os.sched_getaffinity(0))
    with stage(f"compiling {len(wanted)} GPU kernels"), ThreadPoolExecutor(cores) as pool:
        list(pool.map(_compile_apart, longest_first))


def _compile_apart(kernel: Specialisation) -> None:
    """A failure is left for the real launch, which meets it again and raises Triton's message."""

    def write(receipt: Path) -> None:
        announce_build("kernels")
        command = [sys.executable, "-P", triton_build.__file__, json.dumps(kernel)]
        subprocess.run(command, capture_output=True)
        receipt.touch()

    compiler = [version("triton"), os.environ.get("TRITON_CACHE_DIR")]
    cached_file(f"kernels/{digest([kernel, compiler])}.compiled", write)
