"""A file as its readers see it: clean text, and the elements that its numbered types stand for."""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from io import StringIO, TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import ase.io
import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from forcebench.errors import InputError
from forcebench.systems.readers.elements import atomic_number

TypeMap = Sequence[str] | Mapping[Any, str] | None
COMPRESSIONS = (".gz", ".bz2", ".xz")

_FORTRAN_NUMBER = re.compile(r"(?<![\w./])(\d+\.?\d*|\.\d+)[dD]([-+]?\d{1,3})(?![\w.])")
_MAY_BE_FORTRAN = re.compile(r"[dD][-+\d]")  # many times faster to search for
_LINES_SEARCHED = 1000
_NOT_UTF_8 = 2 * "\N{REPLACEMENT CHARACTER}"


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
    # What the user should hear, by topic, since a file may be gone through twice.
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def inner_name(self) -> str:
        return self.path.stem if self.path.suffix.lower() in COMPRESSIONS else self.path.name

    def is_plain(self) -> bool:
        """Whether another reader can have the file itself, and does not need `text`."""
        with self.path.open("rb") as file:
            if self.inner_name != self.path.name or file.read(3) == codecs.BOM_UTF8:
                return False
        return not any(map(_FORTRAN_NUMBER.search, islice(self._decoded(), _LINES_SEARCHED)))

    def text(self) -> Iterator[str]:
        """Its lines, decompressed, without a byte-order mark, and with 1.0D+00 as 1.0E+00."""
        for line in self._decoded():
            if line.startswith(_NOT_UTF_8) and line[2:4].count("\0") == 1:
                raise InputError(f"{self.inner_name} is UTF-16 text: save it as UTF-8")
            yield _FORTRAN_NUMBER.sub(r"\1E\2", line) if _MAY_BE_FORTRAN.search(line) else line

    def lines(self) -> Iterator[str]:
        """`text` with plain spaces and minus signs, and with no space at the end of a line."""
        for line in self.text():
            line = line.replace("\N{NO-BREAK SPACE}", " ").replace("\N{MINUS SIGN}", "-")
            yield line.rstrip().expandtabs() + "\n"

    def numbers(self, types: ArrayLike, first: int, doubt: str = "") -> NDArray[np.int64]:
        """Atomic numbers for types that are counted from `first`. `doubt` is why we must ask."""
        present, places = np.unique(np.asarray(types, dtype=np.int64), return_inverse=True)
        if self.type_map is None:
            raise InputError(
                f"it numbers its atom types ({', '.join(map(str, present))}) and "
                f"{doubt or 'names no elements'}: give them in order from type {first}, as "
                "system.type_map=[O,H], or by number, as 'system.type_map={1:H,8:O}'"
            )
        given = self.type_map
        pairs = given.items() if isinstance(given, Mapping) else enumerate(given, first)
        named = {str(kind): symbol for kind, symbol in pairs}
        if unnamed := [str(kind) for kind in present if str(kind) not in named]:
            raise InputError(f"system.type_map names no element for type {', '.join(unnamed)}")
        return np.array([atomic_number(named[str(kind)]) for kind in present])[places]

    def _decoded(self) -> Iterator[str]:
        binary = cast(IO[bytes], _opened(self.path))
        with TextIOWrapper(binary, encoding="utf-8-sig", errors="replace") as text:
            yield from text


def _opened(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix not in COMPRESSIONS:
        return path.open("rb")
    return import_module({".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}[suffix]).open(path)


def parsed(lines: Sequence[str], format: str, **options: Any) -> Atoms:
    return cast(Atoms, ase.io.read(StringIO("".join(lines)), 0, format, **options))
