"""Plain and extended XYZ. ASE alone stops at a blank line, and loses keys after an apostrophe."""

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from numpy.typing import NDArray

from forcebench.errors import InputError
from forcebench.systems.readers.atom_types import mapped
from forcebench.systems.readers.elements import by_mass, by_name, is_element, letters_of
from forcebench.systems.readers.names import Named, is_organic_name, numbers_of
from forcebench.systems.readers.source import IndexedFrame, Source, atom_count, require_rows
from forcebench.systems.readers.xyz_comment import keys_in

_NUMBER = r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?"
_CELL_IN_WORDS = re.compile(rf"\b(cell|box|lattice|abc)\w*\W*({_NUMBER}[\s,]+){{2}}{_NUMBER}", re.I)
_PLAIN = "species:S:1:pos:R:3"
_COLUMNS = {
    **dict.fromkeys(["species", "symbol", "symbols", "element"], "species"),
    **dict.fromkeys(["pos", "position", "positions"], "pos"),
    **dict.fromkeys(["z", "numbers"], "Z"),
    **dict.fromkeys(["mass", "masses"], "mass"),
    "type": "type",
}
_BACKBONE = {"N", "CA", "C", "O"}


def frames(source: Source) -> Iterator[IndexedFrame]:
    lines = enumerate(source.lines(), start=1)
    last: IndexedFrame | None = None
    body: list[str] = []
    periodic: set[int] = set()  # the sizes of the frames so far that have a cell
    for start, line in lines:
        if last and line.lstrip().startswith("VEC"):  # a cell, as AMS writes it
            body.append(line)
        elif line.strip():
            if last:
                yield last
            count = atom_count(line, start)
            body = [text for _, text in islice(lines, count + 1)]
            read = partial(_frame, source, count, body, start, count in periodic and count > 1)
            last = IndexedFrame(read, start, count)
            periodic |= {count} if body and "lattice" in body[0].lower() else set()
    if last:
        yield last


def _frame(source: Source, count: int, body: list[str], start: int, had_cell: bool) -> Atoms:
    body, vectors = body[: count + 1], body[count + 1 :]
    comment, *rows = body or ["\n"]
    require_rows(sum(bool(row.strip()) for row in rows), count)
    keys = keys_in(comment)
    cell, pbc = keys.pop("lattice", None), keys.pop("pbc", None)
    if vectors:
        cell = [list(map(float, row.split()[1:4])) for row in vectors] + [[0, 0, 0]] * 2
        cell, pbc = cell[:3], [axis < len(vectors) for axis in range(3)]
    if cell is None and _CELL_IN_WORDS.search(comment) and not source.cell_is_given:
        raise InputError(
            f"its comment {comment.strip()[:60]!r} may hold a cell, in no standard form: give "
            "system.cell=[a,b,c], or system.pbc=false for a molecule"
        )
    if cell is None and pbc is None and had_cell and not source.cell_is_given:
        raise InputError(
            'it has no Lattice, unlike an earlier frame of its size: add that, or pbc="F F F", '
            "or give system.cell=[a,b,c] for all"
        )
    table = [row.split() for row in rows]
    if "properties" not in keys and table and all(map(_is_shifted, table)):
        raise InputError(
            "its second column holds whole numbers, and three more follow: say which are the "
            "positions, as in Properties=species:S:1:id:I:1:pos:R:3"
        )
    atoms = _atoms(source, keys.pop("properties", _PLAIN), table, start + 2)
    atoms.cell, atoms.pbc = cell, cell is not None if pbc is None else pbc
    atoms.info.update(keys)
    return atoms


def _is_shifted(row: list[str]) -> bool:
    """As in `O 8.0 0.1 0.2 0.3`, where a charge or an index stands before the positions."""
    is_whole = len(row) == 5 and re.fullmatch(r"[1-9]\d*(\.0?)?", row[1])
    return bool(is_whole) and "." in row[4]


def _atoms(source: Source, properties: str, rows: list[list[str]], start: int) -> Atoms:
    if not re.fullmatch(r"([^:\s]+:[RISL]:[1-9]\d*(:|$))+", properties, re.I):
        raise InputError(f"its Properties must be like {_PLAIN}, not {properties[:60]!r}")
    telling: dict[str, list[str]] = {}
    arrays: dict[str, NDArray[np.float64]] = {}
    width = 0
    for name, kind, count in re.findall(r"([^:]+):(.):(\d+)", properties):
        name, first, width = _COLUMNS.get(name.lower(), name), width, width + int(count)
        if short := [n for n, row in enumerate(rows) if len(row) < width]:
            found = len(rows[short[0]])
            raise InputError(
                f"line {start + short[0]} is cut off after {found} columns, or lacks the spaces "
                "between them"
            )
        if name in ("species", "Z", "mass", "type"):
            telling[name] = [row[first] for row in rows]
        elif name in arrays:
            raise InputError(f"its Properties give {name} twice")
        elif kind.upper() in "RI":
            values = [_floats(row[first:width], n) for n, row in enumerate(rows, start)]
            arrays[name] = np.reshape(values, (len(rows), int(count)))
    if "pos" not in arrays or arrays["pos"].shape[1] != 3:
        raise InputError(f"its Properties lack the positions, pos:R:3: {properties[:60]!r}")
    atoms = Atoms(_numbers(source, telling), arrays.pop("pos"))
    atoms.arrays.update(arrays)
    return atoms


def _floats(words: list[str], line: int) -> list[float]:
    try:
        return list(map(float, words))
    except ValueError:
        raise InputError(
            f"line {line} should have numbers such as -1.5e-3, but has {' '.join(words)[:60]!r}"
        ) from None


def _has_atom_names(names: set[str]) -> bool:
    """Beside a symbol such as Cl, CA is an alpha carbon, and HG may be a hydrogen in a chain."""
    capitals = {name for name in names if len(name) > 1 and name.isupper()}
    in_a_chain = names >= {"C", "H"} and any(map(is_organic_name, capitals))
    is_mixed = any(len(name) > 1 and name.istitle() for name in names)
    return names >= _BACKBONE or (is_mixed and ("CA" in capitals or in_a_chain))


def _numbers(source: Source, columns: dict[str, list[str]]) -> list[int]:
    names = columns.get("species", columns.get("type", []))
    if all(map(str.isdecimal, names)) and "Z" in columns:
        return list(map(int, columns["Z"]))
    if not columns.keys() & {"species", "type"}:
        raise InputError("its Properties lack the elements, species:S:1")
    if names and all(map(str.isdecimal, names)):  # atomic numbers, or a simulation's types
        return mapped(list(map(int, names)), source.type_map).tolist()
    distinct = set(names)
    are_symbols = all(map(is_element, distinct)) and not _has_atom_names(distinct)

    @cache
    def named(name: str, number: str, mass: str) -> Named:
        letters, options = letters_of(name), by_name(name)
        if number:
            told = frozenset(chemical_symbols[int(number) :][:1])
            return Named(name, told if not options or told <= options else told | options)
        if weighed := options & by_mass(float(mass or 0)):
            return Named(name, weighed)
        if is_element(letters) and (are_symbols or letters.istitle()):
            return Named(name, frozenset([letters.capitalize()]))
        return Named(name, options if is_element(letters) or letters == "D" else frozenset())

    numbers, masses = (columns.get(key, [""] * len(names)) for key in ("Z", "mass"))
    return numbers_of(list(map(named, names, numbers, masses)), source.type_map)
