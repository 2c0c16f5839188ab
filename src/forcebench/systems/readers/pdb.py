"""PDB. ASE alone would read an alpha carbon as calcium, and keep the cell for one model only."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial

from ase import Atoms
from ase.data import chemical_symbols

from forcebench.errors import InputError
from forcebench.systems.readers.elements import by_name, is_element, letters_of
from forcebench.systems.readers.names import Named, in_residues, is_organic_name, numbers_of
from forcebench.systems.readers.source import IndexedFrame, Source, parsed

_END_OF_COORDINATES = 54
_SHIFTED = re.compile(r"[^A-Z#]+(ATOM|HETATM|CRYST1)")
_NO_CELL = ["1.000"] * 3  # the format's placeholder


def frames(source: Source) -> Iterator[IndexedFrame]:
    cell: list[str] = []
    rows: dict[int, str] = {}
    needs_end = False  # in a MODEL, or once the writer has ended a frame
    for number, line in enumerate(source.lines(), start=1):
        if line.startswith("CRYST1"):
            cell = [] if line[6:33].split() == _NO_CELL else [line]
        elif line.startswith(("ATOM", "HETATM")):
            rows[number] = line
        elif shifted := _SHIFTED.match(line):
            raise InputError(f"line {number} must start with {shifted[1]}, in column 1")
        elif line.startswith(("END", "MODEL")) and rows:
            yield IndexedFrame(partial(_frame, source, cell, rows, False), min(rows), len(rows))
            rows = {}
        needs_end = needs_end or line.startswith(("MODEL", "END"))
    if rows:
        yield IndexedFrame(partial(_frame, source, cell, rows, needs_end), min(rows), len(rows))


def _frame(source: Source, cell: list[str], rows: dict[int, str], is_open: bool) -> Atoms:
    for number, row in rows.items():
        if len(row.rstrip()) < _END_OF_COORDINATES:
            raise InputError(f"line {number} is cut off before the end of its coordinates")
    if is_open:
        raise InputError("it is cut off: its atoms are not followed by END or ENDMDL")
    locations: dict[str, set[str]] = defaultdict(set)
    for row in rows.values():
        locations[row[21:27]].update(row[16].strip())
    # The first of each residue's alternative locations.
    kept = {
        number: row.rstrip()
        for number, row in rows.items()
        if row[16] in (" ", min(locations[row[21:27]], default=" "))
    }
    numbers = numbers_of(
        _named(list(kept.values())),
        source.type_map,
        lambda atom: f"line {list(kept)[atom]} needs its chemical element in columns 77 and 78",
    )
    body = [
        f"{row[:76]:<76}{chemical_symbols[number]:>2}\n"
        for row, number in zip(kept.values(), numbers, strict=True)
    ]
    return parsed([*cell, *body], "proteindatabank")


def _named(rows: list[str]) -> list[Named]:
    """By the format, a name's symbol ends in column 14. Many writers do not keep to that."""
    fields = [row[12:16] for row in rows]
    any_indented = any(field[0] == " " for field in fields)
    both_ways = any_indented and any(field[0].isalpha() and field[3] == " " for field in fields)

    @cache
    def narrowed(atom: Named, field: str, column: str) -> Named:
        letters = letters_of(field)
        if column.isalpha():  # older files number their lines there
            stated = by_name(column) if column == "D" else {column.capitalize()}
            options = frozenset(filter(is_element, stated))
            return atom._replace(options=options, is_settled=bool(options))
        if field[0].isalpha() and field[3] == " ":
            if atom.is_settled and atom.options != {letters.capitalize()}:
                return atom._replace(options=by_name(field) or atom.options, is_settled=False)
            symbol, is_sure = letters[:2], any_indented
        elif field[0].isalpha():  # four characters fill the field, whatever the element
            symbol, is_sure = "H", letters[0] == "H"
        else:
            symbol, is_sure = letters[:1], both_ways or is_organic_name(field)
            is_sure = is_sure and not atom.is_alone
        options = atom.options & {symbol.capitalize()}
        return atom._replace(options=options) if is_sure and options else atom

    residues, members_of = [row[17:21].strip() for row in rows], [row[21:27] for row in rows]
    atoms = in_residues([field.strip() for field in fields], residues, members_of)
    return list(map(narrowed, atoms, fields, [row[76:78].strip() for row in rows]))
