"""Builds a generated source into a shared library, once per machine."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from forcebench.core.cache import cached_file, is_cached
from forcebench.core.machine import processor, usable_cores
from forcebench.core.progress import announce_build, stage
from forcebench.errors import Unavailable

# The generator has already shared common terms, so -O2 would only add build time. The second
# flag lets GCC fuse multiplies with adds.
_NATIVE = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
_FLAGS = (
    "-O1 -fexpensive-optimizations -ffp-contract=fast -fno-math-errno -ftree-vectorize"
    " -std=c++17 -fopenmp -fPIC -w"
)


class _Builds(NamedTuple):
    pool: ThreadPoolExecutor
    started: dict[str, Future[Path]]


_builds = ContextVar[_Builds | None]("builds", default=None)

Result = TypeVar("Result")


def compiler() -> tuple[str, ...]:
    """The C++ compiler's command, from CXX or the PATH."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["g++"], ["clang++"], ["c++"]]:
        if shutil.which(command[0]):
            return tuple(command)
    missing = f"CXX names {chosen[0]}, which was not found" if chosen else "none is on the PATH"
    raise Unavailable(
        f"this strategy needs a C++ compiler with OpenMP, and {missing}: install g++ "
        "(`apt install g++`, `dnf install gcc-c++` or `brew install gcc`) or set CXX"
    )


def _command() -> tuple[str, ...]:
    extra = shlex.split(os.environ.get("FORCEBENCH_CXXFLAGS", _NATIVE))
    return (*compiler(), *_FLAGS.split(), *extra)


def _compile(command: tuple[str, ...], source: str, *arguments: str) -> str:
    done = subprocess.run(
        [*command, "-x", "c++", "-", *arguments], input=source, capture_output=True, text=True
    )
    if done.returncode:
        cause = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr)
        raise Unavailable(
            f"{command[0]} could not build a kernel ({cause.strip()}): install g++ 9 or later, "
            "or clang++ with libomp, and name it in CXX"
        )
    return done.stdout


@cache
def _target(command: tuple[str, ...]) -> str:
    """The processor, and the compiler's version and macros: nodes that share a cache may differ."""
    return processor() + "".join(sorted(_compile(command, "", "-E", "-dM").splitlines()))


def toolchain() -> str:
    """What decides whether a library that was built elsewhere runs here."""
    return repr((_command(), _target(_command())))


def inductor_target() -> str:
    """The same for Inductor, which ignores our flags, and in older releases its own variable."""
    return repr((os.environ.get("TORCHINDUCTOR_CPP_MARCH"), _target((*compiler(), _NATIVE))))


class BeingBuilt(Exception):
    """Inside `side_by_side`, for a library that is not there yet. Any values will do instead."""


def build(source: str) -> ctypes.CDLL:
    command = _command()
    name = f"kernels/{hashlib.sha256((source + toolchain()).encode()).hexdigest()[:32]}.so"

    def write(path: Path) -> None:
        announce_build("kernels")
        with stage("building a kernel"):
            _compile(command, source, "-shared", "-o", str(path))

    if (builds := _builds.get()) is None or is_cached(name):
        return ctypes.CDLL(str(cached_file(name, write)))
    if name not in builds.started:
        builds.started[name] = builds.pool.submit(cached_file, name, write)
    raise BeingBuilt


def side_by_side(work: Callable[[], Result]) -> Result:
    """Work that can be repeated, with the kernels that it lacks built on all cores.

    Which derivatives it needs shows only as autograd asks for them. So it first runs on made-up
    values in place of the missing kernels' results, and again once they are all built.
    """
    with ThreadPoolExecutor(usable_cores()) as pool:
        token = _builds.set(builds := _Builds(pool, {}))
        try:
            result = work()
        except Exception:
            if not builds.started:
                raise
        finally:
            _builds.reset(token)
    for each in builds.started.values():
        each.result()
    return work() if builds.started else result
