"""PDB. ASE alone would read an alpha carbon as calcium, and keep the cell for one model only."""

import re
from collections.abc import Iterator
from functools import partial

from ase import Atoms

from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError
from forcebench.systems.readers.source import IndexedFrame, Source, is_element, parsed

_END_OF_COORDINATES = 54
_NO_CELL = ["1.000"] * 3  # the format's placeholder


def frames(source: Source) -> Iterator[IndexedFrame]:
    cell: list[str] = []
    rows: dict[int, str] = {}
    in_model = False
    for number, line in enumerate(source.lines(), start=1):
        if line.startswith("CRYST1"):
            cell = [] if line[6:33].split() == _NO_CELL else [line]
        elif line.startswith(("ATOM", "HETATM")):
            rows[number] = line
            require_few_atoms(len(rows), "a model")
        elif line.startswith("END") and rows:
            yield IndexedFrame(partial(_frame, cell, rows, False), min(rows), len(rows))
            rows = {}
        in_model = line.startswith("MODEL") or (in_model and not line.startswith("END"))
    if rows:
        yield IndexedFrame(partial(_frame, cell, rows, in_model), min(rows), len(rows))


def _frame(cell: list[str], rows: dict[int, str], is_open: bool) -> Atoms:
    named, aligned = [], any(row[12:13] == " " for row in rows.values())
    for number, row in rows.items():
        row = row.rstrip()
        if len(row) < _END_OF_COORDINATES:
            raise InputError(f"line {number} is cut off before the end of its coordinates")
        if row[16] in " A1":  # the first of an atom's alternative locations
            if not (symbol := row[76:78].strip()).isalpha():  # older files number their lines there
                symbol = _element_in(row[12:16], row[17:21].strip(), aligned)
            if not is_element(symbol := "H" if symbol == "D" else symbol):
                raise InputError(f"line {number} needs its chemical element in columns 77 and 78")
            named.append(f"{row[:76]:<76}{symbol:>2}\n")
    if is_open:
        raise InputError("it is cut off: its MODEL has no ENDMDL")
    return parsed([*cell, *named], "proteindatabank")


def _element_in(name: str, residue: str, aligned: bool) -> str:
    """Empty if the name leaves it open. `aligned` names have their symbol end in column 14."""
    letters = re.sub(r"[^A-Za-z].*", "", name.lstrip(" 0123456789"))
    one, two = letters[:1], letters[:2]
    if letters.upper() == residue.rstrip("+-0123456789").upper():  # an ion, such as NA or SOD
        return letters
    if one == two or not is_element(two) or (one == "H" and name[0] != " " != name[3]):
        return one
    if two[1].islower() or not is_element(one):
        return two
    return (two if name[0].isalpha() else one) if aligned else ""
