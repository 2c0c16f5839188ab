"""Plain and extended XYZ. ASE alone would stop at a blank line between frames, without a word."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

from ase import Atoms
from ase.data import chemical_symbols

from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError
from forcebench.systems.readers.source import IndexedFrame, Source, is_element, parsed

_NUMBER = r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?"
_CELL_IN_WORDS = re.compile(rf"\b(cell|box|lattice|abc)\w*\W*({_NUMBER}[\s,]+){{2}}{_NUMBER}", re.I)
_KEYS = re.compile(r"\b(lattice|properties|pbc|energy)\s*=", re.I)


def frames(source: Source) -> Iterator[IndexedFrame]:
    lines = enumerate(source.lines(), start=1)
    last: IndexedFrame | None = None
    body: list[str] = []
    for start, line in lines:
        if last and line.lstrip().startswith("VEC"):  # a cell, as AMS writes it
            body.append(line)
        elif line.strip():
            if last:
                yield last
            if not line.strip().isdecimal():
                raise InputError(
                    f"line {start} should be a count of atoms, but is {line.strip()[:40]!r}"
                )
            require_few_atoms(count := int(line), f"the frame at line {start}")
            body = [text for _, text in islice(lines, count + 1)]
            last = IndexedFrame(partial(_frame, source, count, body, start), start, count)
    if last:
        yield last


def _frame(source: Source, count: int, body: list[str], start: int) -> Atoms:
    body, vectors = body[: count + 1], body[count + 1 :]
    comment, *rows = body or ["\n"]
    if (found := sum(bool(row.strip()) for row in rows)) < count:
        raise InputError(f"it is cut off after {found} of {count} atoms")
    comment = _KEYS.sub(_as_ase_spells, comment)
    if _CELL_IN_WORDS.search(comment) and "Lattice=" not in comment and not source.cell_is_given:
        raise InputError(
            f"its comment {comment.strip()[:60]!r} may hold a cell, in no standard form: give "
            "system.cell=[a,b,c], or system.pbc=false for a molecule"
        )
    fields = [row.split() for row in rows]
    widest = max(map(len, fields), default=0)
    for number, row in enumerate(fields, start + 2):
        if len(row) < (widest if "Properties=" in comment else 4):
            raise InputError(f"line {number} is cut off after {len(row)} columns")
    if "Properties=" not in comment or "Properties=species" in comment.replace('"', ""):
        _name_species(source, fields, start + 2)
    rows = [" ".join(row) + "\n" for row in fields]
    return parsed([f"{count}\n", comment, *rows, *vectors], "extxyz")


def _as_ase_spells(key: re.Match[str]) -> str:
    name = key[1].lower()
    return f"{name.capitalize() if name in ('lattice', 'properties') else name}="


def _name_species(source: Source, fields: list[list[str]], start: int) -> None:
    """Numbers may be atomic numbers or a simulation's types, so they need a map."""
    if fields and all(row[0].isdecimal() for row in fields):
        numbers = source.numbers([int(row[0]) for row in fields], first=1)
        for row, number in zip(fields, numbers, strict=True):
            row[0] = chemical_symbols[number]
    for atom, row in enumerate(fields):
        if not is_element(row[0]):
            raise InputError(
                f"atom {atom} has no chemical element: {row[0]!r} in line {start + atom}"
            )
