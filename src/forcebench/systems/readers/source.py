"""A file as its readers see it: clean text, and what the user has said about it."""

import bz2
import codecs
import gzip
import lzma
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from io import SEEK_END, StringIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import ase.io
from ase import Atoms

from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError

TypeMap = Sequence[str] | Mapping[Any, str] | None

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FORTRAN_NUMBER = re.compile(r"(?<![\w./])(\d+\.?\d*|\.\d+)[dD]([-+]?\d{1,3})(?![\w.])")
_MAY_BE_FORTRAN = re.compile(r"[dD][-+\d]")  # many times faster to search for
_START_OF_A_NUMBER = re.compile(r"[-+]?[\d.]*([eE][-+]?\d*)?")
_LINES_SEARCHED = 1000
_LINES_COMPARED = 50
_NOT_UTF_8 = 2 * "\N{REPLACEMENT CHARACTER}"


class IndexedFrame(NamedTuple):
    """A frame that has been found, and is parsed only if it is selected."""

    read: Callable[[], Atoms]
    line: int | None = None
    atoms: int = 0  # where that is known without parsing
    keys: Mapping[str, str] = {}  # of the labels by kind, where its layout has usual ones


@dataclass(frozen=True)
class Source:
    path: Path
    type_map: TypeMap = None
    cell_is_given: bool = False
    # What the user should hear, by topic, since a file may be gone through twice.
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def inner_name(self) -> str:
        return self.path.stem if self.path.suffix.lower() in _OPENERS else self.path.name

    def is_plain(self) -> bool:
        """Whether another reader can have the file itself, and does not need `text`."""
        with self.path.open("rb") as file:
            if self.inner_name != self.path.name or file.read(3) == codecs.BOM_UTF8:
                return False
            file.seek(-1, SEEK_END)
            if not file.read().isspace():
                return False
        return not any(map(_FORTRAN_NUMBER.search, islice(self._decoded(), _LINES_SEARCHED)))

    def text(self) -> Iterator[str]:
        """Its lines, decompressed, without a byte-order mark, and with 1.0D+00 as 1.0E+00."""
        before: deque[str] = deque(maxlen=_LINES_COMPARED)
        for line in self._decoded():
            if line.startswith(_NOT_UTF_8) and line[2:4].count("\0") == 1:
                raise InputError(f"{self.inner_name} is UTF-16 text: save it as UTF-8")
            line = _FORTRAN_NUMBER.sub(r"\1E\2", line) if _MAY_BE_FORTRAN.search(line) else line
            if not line[-1].isspace() and _stops_in_a_number(line, before):
                line = line.rsplit(maxsplit=1)[0]  # so that its reader finds it cut off
            before.append(line)
            yield line

    def lines(self) -> Iterator[str]:
        """`text` with plain spaces and minus signs, and with no space at the end of a line."""
        for line in self.text():
            line = line.replace("\N{NO-BREAK SPACE}", " ").replace("\N{MINUS SIGN}", "-")
            yield line.rstrip().expandtabs() + "\n"

    def _decoded(self) -> Iterator[str]:
        opener = _OPENERS.get(self.path.suffix.lower(), open)
        with opener(self.path, "rt", encoding="utf-8-sig", errors="replace") as text:
            yield from text


def _stops_in_a_number(line: str, before: Sequence[str]) -> bool:
    """Whether a last line ends with fewer digits than a writer of fixed widths gives."""
    words, above = line.split(), before[-1].split() if before else []
    if len(words) < 3 or not _START_OF_A_NUMBER.fullmatch(words[-1]):
        return False
    left, last = map(_after_the_point, words[-2:])
    up = list(map(_after_the_point, above[-2:]))
    is_in_a_table = len(above) == len(words) and up[0] == left
    is_alike = up[1] == left if is_in_a_table else "." in words[-1]
    # A writer of free widths never ends a number with a zero.
    padded = (
        word for word in "".join([*before, line]).split() if re.search(r"\.\d*0\b|\d[eE]", word)
    )
    is_fixed = left in map(_after_the_point, padded)
    return is_fixed and is_alike and len(left) > max(len(last), 3) and left.startswith(last)


def _after_the_point(word: str) -> str:
    return re.sub(r"[-+\d]", "0", word.partition(".")[2])


def atom_count(line: str, number: int) -> int:
    if not line.strip().isdecimal():
        raise InputError(f"line {number} should be a count of atoms, but is {line.strip()[:40]!r}")
    require_few_atoms(int(line), f"the frame counted at line {number}")
    return int(line)


def require_rows(found: int, count: int) -> None:
    if found < count:
        raise InputError(f"it is cut off after {found} of {count} atoms")


def parsed(lines: Sequence[str], format: str, **options: Any) -> Atoms:
    return cast(Atoms, ase.io.read(StringIO("".join(lines)), 0, format, **options))
