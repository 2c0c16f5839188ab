"""A file as its readers see it: clean text, and the elements that its numbered types stand for."""

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from io import StringIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import ase.io
import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from numpy.typing import ArrayLike, NDArray

from forcebench.errors import InputError

TypeMap = Sequence[str] | Mapping[Any, str] | None
COMPRESSIONS = (".gz", ".bz2", ".xz")


class IndexedFrame(NamedTuple):
    """A frame that has been found, and is parsed only if it is selected."""

    read: Callable[[], Atoms]
    line: int | None = None
    atoms: int = 0  # where that is known without parsing


@dataclass(frozen=True)
class Source:
    path: Path
    type_map: TypeMap = None
    cell_is_given: bool = False

    @property
    def inner_name(self) -> str:
        return self.path.stem if self.path.suffix.lower() in COMPRESSIONS else self.path.name

    def is_wrapped(self) -> bool:
        """Whether it is compressed or starts with a byte-order mark."""
        with self.path.open("rb") as file:
            return self.inner_name != self.path.name or file.read(3) == codecs.BOM_UTF8

    def lines(self) -> Iterator[str]:
        """Decompressed, without a byte-order mark, and with each line ending in one newline."""
        binary = cast(IO[bytes], _opened(self.path))
        with TextIOWrapper(binary, encoding="utf-8-sig", errors="replace") as text:
            for line in text:
                yield line.rstrip().expandtabs().replace("\N{NO-BREAK SPACE}", " ") + "\n"

    def numbers(self, types: ArrayLike, first: int) -> NDArray[np.int64]:
        """Atomic numbers for types that are counted from `first`."""
        present, places = np.unique(np.asarray(types, dtype=np.int64), return_inverse=True)
        if self.type_map is None:
            raise InputError(
                f"it numbers its atom types ({', '.join(map(str, present))}) and names no "
                f"elements: give them in order from type {first}, as system.type_map=[O,H], or "
                "by number, as 'system.type_map={1:H,8:O}'"
            )
        given = self.type_map
        pairs = given.items() if isinstance(given, Mapping) else enumerate(given, first)
        named = {str(kind): symbol for kind, symbol in pairs}
        if unnamed := [str(kind) for kind in present if str(kind) not in named]:
            raise InputError(f"system.type_map names no element for type {', '.join(unnamed)}")
        return np.array([atomic_number(named[str(kind)]) for kind in present])[places]


def _opened(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix not in COMPRESSIONS:
        return path.open("rb")
    return import_module({".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}[suffix]).open(path)


def is_element(symbol: object) -> bool:
    return str(symbol).capitalize() in chemical_symbols[1:]


def atomic_number(symbol: object) -> int:
    if not is_element(symbol):
        raise InputError(f"{symbol!r} is no chemical element")
    return atomic_numbers[str(symbol).capitalize()]


def parsed(lines: Sequence[str], format: str, **options: Any) -> Atoms:
    return cast(Atoms, ase.io.read(StringIO("".join(lines)), 0, format, **options))
