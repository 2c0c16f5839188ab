"""Builds a generated source into a shared library, once per machine."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path

from forcebench.core.cache import cached_file
from forcebench.core.progress import stage
from forcebench.errors import Unavailable

# The generator has already shared common terms, so -O2 would only add build time. The second
# flag lets GCC fuse multiplies with adds.
_NATIVE = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
_FLAGS = (
    "-O1 -fexpensive-optimizations -ffp-contract=fast -fno-math-errno -ftree-vectorize"
    " -std=c++17 -fopenmp -fPIC -w"
)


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
    """The compiler's version and instruction set, as machines that share a cache may differ."""
    return "".join(sorted(_compile(command, "", "-E", "-dM").splitlines()))


def toolchain() -> str:
    """What decides whether a library that was built elsewhere runs here."""
    return repr((_command(), _target(_command())))


def inductor_target() -> str:
    """The same for Inductor, which ignores our flags, and in older releases its own variable."""
    return repr((os.environ.get("TORCHINDUCTOR_CPP_MARCH"), _target((*compiler(), _NATIVE))))


def build(source: str) -> ctypes.CDLL:
    command = _command()
    key = hashlib.sha256((source + toolchain()).encode()).hexdigest()[:32]

    def write(path: Path) -> None:
        with stage("building a kernel"):
            _compile(command, source, "-shared", "-o", str(path))

    return ctypes.CDLL(str(cached_file(f"kernels/{key}.so", write)))
