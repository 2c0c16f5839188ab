"""VASP's POSCAR, with or without its line of symbols."""

from collections.abc import Iterator
from functools import partial

from ase import Atoms
from ase.data import chemical_symbols

from forcebench.errors import InputError
from forcebench.limits import require_few_atoms
from forcebench.systems.readers.source import Source, Unread, is_element, parsed

_SYMBOLS = 5  # the place of that line


def frames(source: Source) -> Iterator[Unread]:
    yield Unread(partial(_frame, source))


def _frame(source: Source) -> Atoms:
    lines = list(source.lines())
    if len(lines) < _SYMBOLS + 3:
        raise InputError(f"it is cut off after line {len(lines)}")
    words = lines[_SYMBOLS].partition("!")[0].split()
    if all(word.isdecimal() for word in words):
        symbols = lines[0].split()  # where writers of the older form put them
        if source.type_map or len(symbols) != len(words) or not all(map(is_element, symbols)):
            numbers = source.numbers(range(1, len(words) + 1), first=1)
            symbols = [chemical_symbols[number] for number in numbers]
        lines.insert(_SYMBOLS, " ".join(symbols) + "\n")
    lines[_SYMBOLS] = " ".join(word.capitalize() for word in lines[_SYMBOLS].split()) + "\n"
    count = sum(int(word) for word in lines[_SYMBOLS + 1].split() if word.isdecimal())
    require_few_atoms(count, "it")
    start = _SYMBOLS + 3 + lines[_SYMBOLS + 2].strip().lower().startswith("s")
    if (found := sum(len(row.split()) >= 3 for row in lines[start : start + count])) < count:
        raise InputError(f"it is cut off after {found} of {count} atoms")
    return parsed(lines[: start + count], "vasp")
