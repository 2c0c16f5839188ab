"""Compiles one generated Triton kernel, for a device that need not be at hand.

It imports neither torch nor forcebench, so that a process of its own can run this file: much of
Triton's compiler holds the interpreter's lock. The result lands in Triton's cache.
"""

import json
import runpy
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple


class Specialisation(NamedTuple):
    path: str
    name: str
    types: Sequence[str]  # of the arguments, as Triton names them
    aligned: Sequence[bool]  # to 16 bytes
    options: Sequence[tuple[str, Any]]
    capability: int


@cache
def functions_in(path: str) -> dict[str, Any]:
    """Triton reads a kernel's source from its file."""
    return runpy.run_path(path, run_name="forcebench_kernel")


def compile_kernel(wanted: Specialisation) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    function = functions_in(wanted.path)[wanted.name]
    signature = dict(zip(function.arg_names, wanted.types, strict=True))
    hints = {(n,): [["tt.divisibility", 16]] for n, known in enumerate(wanted.aligned) if known}
    target = GPUTarget("cuda", wanted.capability, 32)
    return triton.compile(ASTSource(function, signature, attrs=hints), target, dict(wanted.options))


if __name__ == "__main__":
    compile_kernel(Specialisation(*json.loads(sys.argv[1])))
