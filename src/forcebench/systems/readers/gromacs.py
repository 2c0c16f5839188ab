"""GROMACS's .gro and .g96, in nm. ASE alone reads one frame, and NA and CL as N and C."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
from ase import Atoms

from forcebench.errors import InputError
from forcebench.systems.readers.names import in_residues, numbers_of
from forcebench.systems.readers.source import IndexedFrame, Source, atom_count, require_rows

_NANOMETRE = 10.0  # Å
_X = 20  # the column at which a .gro file's coordinates start
_BOX_ORDER = [0, 4, 8, 1, 2, 3, 5, 6, 7]  # the diagonal comes first

Site = tuple[str, str, str]  # residue number, residue name, atom name


def gro_frames(source: Source) -> Iterator[IndexedFrame]:
    lines = enumerate(source.lines(), start=1)
    title = None
    for number, line in lines:
        if title or (title is not None and line.strip().isdecimal()):
            count = atom_count(line, number)
            body = [text for _, text in islice(lines, count + 1)]
            yield IndexedFrame(partial(_gro, source, count, body, number + 1), number - 1, count)
            title = None
        else:
            title = line.strip()
    if title:
        yield IndexedFrame(partial(_gro, source, 0, [], number), number)


def _gro(source: Source, count: int, body: list[str], start: int) -> Atoms:
    rows = body[:count]
    if len(body) <= count or not body[count].strip():
        raise InputError(f"it is cut off before its box, after {len(rows)} of {count} atoms")
    positions = []
    for number, row in enumerate(rows, start):
        # More decimals make the fields wider, so their points say how wide they are.
        point = row.find(".", _X)
        width = row.find(".", point + 1) - point
        try:
            positions.append([float(row[_X + n * width :][:width]) for n in range(3)])
        except ValueError:
            raise InputError(
                f"line {number} is cut off, or lacks three coordinates from column {_X + 1} on"
            ) from None
    sites = [(row[:5], row[5:10].strip(), row[10:15].strip()) for row in rows]
    return _atoms(source, sites, positions, body[count].split())


def g96_frames(source: Source) -> Iterator[IndexedFrame]:
    lines = (line.split() for line in source.lines() if line.strip() and line[0] != "#")
    rows: list[list[str]] = []
    for keyword, *_ in lines:
        block = []
        while (words := next(lines, None)) and words != ["END"]:
            block.append(words)
        if not words and (keyword == "POSITION" or (keyword == "BOX" and not block)):
            raise InputError(f"it is cut off in its {keyword} block")
        if rows and keyword in ("BOX", "POSITION"):
            box = block[0] if keyword == "BOX" and block else []
            yield IndexedFrame(partial(_g96, source, rows, box), atoms=len(rows))
            rows = []
        if keyword == "POSITION":
            rows = block
        elif keyword == "POSITIONRED":
            raise InputError("its POSITIONRED block names no atoms: write a .gro file in its place")
    if rows:
        yield IndexedFrame(partial(_g96, source, rows, []), atoms=len(rows))


def _g96(source: Source, rows: list[list[str]], box: list[str]) -> Atoms:
    require_rows(sum(len(row) >= 7 for row in rows), len(rows))
    positions = [list(map(float, row[4:7])) for row in rows]
    return _atoms(source, [(row[0], row[1], row[2]) for row in rows], positions, box)


def _atoms(
    source: Source, sites: list[Site], positions: list[list[float]], box: list[str]
) -> Atoms:
    if len(box) not in (0, 3, 9):
        raise InputError(f"its box is cut off, or is not 3 or 9 numbers: {' '.join(box)[:60]!r}")
    cell = np.zeros(9)
    cell[_BOX_ORDER[: len(box)]] = list(map(float, box))
    members_of, residues, names = ([site[column] for site in sites] for column in range(3))
    return Atoms(
        numbers_of(in_residues(names, residues, members_of), source.type_map),
        _NANOMETRE * np.reshape(positions, (-1, 3)),
        cell=_NANOMETRE * cell.reshape(3, 3),
        pbc=bool(box),
    )
