"""VASP's POSCAR, with or without its line of symbols, and XDATCAR."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice, takewhile

from ase import Atoms
from ase.data import chemical_symbols

from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError
from forcebench.systems.readers.atom_types import mapped
from forcebench.systems.readers.elements import is_element
from forcebench.systems.readers.source import IndexedFrame, Source, parsed, require_rows

_SYMBOLS = 5  # the place of that line
_POSITION = re.compile(r"( *[-+]?\.?\d\S*(?!\S)){3}")  # velocities come after a line of their own


def frames(source: Source) -> Iterator[IndexedFrame]:
    yield IndexedFrame(partial(_frame, source, list(source.lines())))


def trajectory_frames(source: Source) -> Iterator[IndexedFrame]:
    """An XDATCAR: frames under one header, or each under its own if the cell changes."""
    lines = enumerate(source.lines(), start=1)
    header: list[str] = []
    for start, line in lines:
        if not header or not (line.isspace() or "configuration" in line.lower()):
            header = [line, *(text for _, text in islice(lines, _SYMBOLS + 1))]
            line = next(lines, (0, "Direct"))[1]
        mode = "Cartesian\n" if line.lstrip().lower().startswith("cart") else "Direct\n"
        count = _count(header[-1])
        rows = [text for _, text in islice(lines, count)]
        if not line.isspace() or any(row.strip() for row in rows):
            yield IndexedFrame(partial(_frame, source, [*header, mode, *rows]), start, count)


def _count(line: str) -> int:
    return sum(map(int, takewhile(str.isdecimal, line.split())))


def _frame(source: Source, lines: list[str]) -> Atoms:
    if len(lines) < _SYMBOLS + 3:
        raise InputError(f"it is cut off after line {len(lines)}")
    if counts := list(takewhile(str.isdecimal, lines[_SYMBOLS].split())):
        lines.insert(
            _SYMBOLS, " ".join(_unlisted_symbols(source, lines[0], list(map(int, counts))))
        )
    lines[_SYMBOLS] = " ".join(word.capitalize() for word in lines[_SYMBOLS].split()) + "\n"
    require_few_atoms(count := _count(lines[_SYMBOLS + 1]), "it")
    start = _SYMBOLS + 3 + lines[_SYMBOLS + 2].strip().lower().startswith("s")
    require_rows(sum(len(row.split()) >= 3 for row in lines[start : start + count]), count)
    if _POSITION.match("".join(lines[start + count :][:1])):
        raise InputError(f"its counts add up to {count} atoms, but it lists more")
    return parsed(lines[: start + count], "vasp")


def _unlisted_symbols(source: Source, title: str, counts: list[int]) -> list[str]:
    """The older form leaves them to the POTCAR, and its writers often put them in the title."""
    lists = [_in_title(title, counts)]
    if (potentials := source.path.with_name("POTCAR")).is_file():
        lists.append(re.findall(r"TITEL *= *\S+ +([A-Za-z]+)", "".join(Source(potentials).lines())))
    said = {tuple(map(str.capitalize, each)) for each in lists if each}
    symbols = list(min(said, default=()))
    is_clear = len(said) == 1 and len(symbols) == len(counts) and all(map(is_element, symbols))
    doubt = "its title and its POTCAR disagree" * (len(said) > 1)
    numbers = mapped(range(1, len(counts) + 1), source.type_map or symbols * is_clear, 1, doubt)
    return [chemical_symbols[number] for number in numbers]


def _in_title(title: str, counts: list[int]) -> list[str]:
    """None unless it is a list of as many elements, or a formula in the counts' proportions."""
    terms = re.findall(r"([A-Z][a-z]*|[a-z]+)(\d*)", title)
    if len(terms) != len(counts) or not all(is_element(symbol) for symbol, _ in terms):
        return []
    shares = {
        count / max(int(amount or 1), 1) for (_, amount), count in zip(terms, counts, strict=True)
    }
    is_list = len(title.split()) >= len(terms) and not any(amount for _, amount in terms)
    return [symbol for symbol, _ in terms] if is_list or len(shares) == 1 else []
