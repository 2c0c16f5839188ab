"""Builds all of a graph's C++ loops as one library.

Inductor starts the compiler once per loop nest, and each start costs more than a second. A second
derivative has a hundred of them; as one file they take a tenth of the time.
The cause: github.com/pytorch/pytorch/blob/v2.13.0/torch/_inductor/async_compile.py
"""

import re
import shutil
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from torch import Tensor

from forcebench._torch import private_names
from forcebench._torch.patching import patched

with private_names():
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import CppPythonBindingsCodeCache

# Gives the file of a source's library, which the second argument writes if there is none.
Keep = Callable[[str, Callable[[Path], None]], Path]
_ENTRY = re.compile(r'extern "C"\s+void\s+kernel\(')


class _Library:
    def __init__(self, keep: Keep | None = None) -> None:
        self._keep = keep
        self._sources: list[str] = []
        self._cases: list[str] = []

    def add(self, types: list[str], source: str) -> Callable[..., None] | None:
        """The loop as a function, or None if it does not have the usual form."""
        number = len(self._sources)
        renamed, entries = _ENTRY.subn(
            f"static __attribute__((noinline)) void loop{number}(", source
        )
        if entries != 1 or not all(name.endswith(("*", "int64_t")) for name in types):
            return None
        arguments = ", ".join(f"({name})arguments[{k}]" for k, name in enumerate(types))
        self._sources.append(renamed)
        self._cases.append(f"case {number}: return loop{number}({arguments});")
        return partial(self._call, number)

    @cached_property
    @private_names()
    def _entry(self) -> Any:
        dispatch = [
            'extern "C" void kernel(int64_t loop, int64_t address) {',
            "const int64_t* arguments = (const int64_t*)address;",
            "switch (loop) {",
            *self._cases,
            "}}",
        ]
        source = "\n".join(self._sources + dispatch)

        def write(path: Path) -> None:
            # A source of its own, since Inductor would load a damaged library from its cache.
            unique = f"// {uuid4()}\n{source}"
            entry = CppPythonBindingsCodeCache.load_pybinding(["int64_t", "int64_t"], unique)
            shutil.move(entry.__self__.__file__, path)

        assert self._keep is not None, "code is generated without a place to keep it, but not run"
        path = self._keep(source, write)
        return CppPythonBindingsCodeCache._load_library_inner(str(path), path.stem).kernel

    def _call(self, number: int, *arguments: Tensor | int) -> None:
        words = array("q", [x.data_ptr() if isinstance(x, Tensor) else x for x in arguments])
        self._entry(number, words.buffer_info()[0])


@contextmanager
def one_library(keep: Keep | None = None) -> Iterator[None]:
    """Loops that Inductor's code declares in here are built together, when the first is called."""
    library = _Library(keep)

    def declare(separately: Any, compiler: AsyncCompile, types: list[str], source: str) -> Any:
        return library.add(types, source) or separately(compiler, types, source)

    with patched(AsyncCompile, "cpp_pybinding", declare):
        yield
