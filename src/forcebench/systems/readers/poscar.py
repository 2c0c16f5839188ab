"""VASP's POSCAR, with or without its line of symbols, and XDATCAR."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice, takewhile

from ase import Atoms
from ase.data import chemical_symbols

from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError
from forcebench.systems.readers.source import IndexedFrame, Source, is_element, parsed

_SYMBOLS = 5  # the place of that line


def frames(source: Source) -> Iterator[IndexedFrame]:
    yield IndexedFrame(partial(_frame, source, list(source.lines())))


def trajectory_frames(source: Source) -> Iterator[IndexedFrame]:
    """An XDATCAR: frames under one header, or each under its own if the cell changes."""
    lines = enumerate(source.lines(), start=1)
    header: list[str] = []
    for start, line in lines:
        if not header or not (line.isspace() or "configuration" in line.lower()):
            header = [line, *(text for _, text in islice(lines, _SYMBOLS + 1))]
            next(lines, None)
        count = _count(header[-1])
        require_few_atoms(count, f"the frame at line {start}")
        rows = [text for _, text in islice(lines, count)]
        if not line.isspace() or any(row.strip() for row in rows):
            yield IndexedFrame(partial(_frame, source, [*header, "Direct\n", *rows]), start, count)


def _count(line: str) -> int:
    return sum(map(int, takewhile(str.isdecimal, line.split())))


def _frame(source: Source, lines: list[str]) -> Atoms:
    if len(lines) < _SYMBOLS + 3:
        raise InputError(f"it is cut off after line {len(lines)}")
    if counts := list(takewhile(str.isdecimal, lines[_SYMBOLS].split())):
        lines.insert(_SYMBOLS, " ".join(_unlisted_symbols(source, lines[0], len(counts))))
    lines[_SYMBOLS] = " ".join(word.capitalize() for word in lines[_SYMBOLS].split()) + "\n"
    require_few_atoms(count := _count(lines[_SYMBOLS + 1]), "it")
    start = _SYMBOLS + 3 + lines[_SYMBOLS + 2].strip().lower().startswith("s")
    if (found := sum(len(row.split()) >= 3 for row in lines[start : start + count])) < count:
        raise InputError(f"it is cut off after {found} of {count} atoms")
    return parsed(lines[: start + count], "vasp")


def _unlisted_symbols(source: Source, title: str, kinds: int) -> list[str]:
    """The older form leaves them to the POTCAR, and its writers often put them in the title."""
    symbols = re.findall(r"[A-Z][a-z]*|[a-z]+", title)
    if (potentials := source.path.with_name("POTCAR")).is_file():
        symbols = re.findall(r"TITEL *= *\S+ +([A-Za-z]+)", "".join(Source(potentials).lines()))
    if source.type_map or len(symbols) != kinds or not all(map(is_element, symbols)):
        return [chemical_symbols[n] for n in source.numbers(range(1, kinds + 1), first=1)]
    return symbols
