"""MLIP's .cfg, the training sets of moment tensor potentials. ASE's `cfg` is another format."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
from ase import Atoms

from forcebench.errors import InputError
from forcebench.systems.readers.atom_types import mapped
from forcebench.systems.readers.source import IndexedFrame, Source, atom_count, require_rows

_VOIGT = ("xx", "yy", "zz", "yz", "xz", "xy")


def frames(source: Source) -> Iterator[IndexedFrame]:
    lines: list[str] = []
    start = count = 0
    for number, line in enumerate(source.lines(), start=1):
        line = line.strip().lower()
        if line == "begin_cfg":
            if lines:
                yield IndexedFrame(partial(_frame, source, lines, count), start, count)
            lines, start, count = [line], number, 0
        elif line == "end_cfg" and (not lines or line in lines):
            raise InputError(f"the END_CFG in line {number} has no BEGIN_CFG")
        elif lines and line:
            count = atom_count(line, number) if lines[-1] == "size" else count
            lines.append(line)
    if lines:
        yield IndexedFrame(partial(_frame, source, lines, count), start, count)


def _frame(source: Source, lines: list[str], count: int) -> Atoms:
    if "end_cfg" not in lines:
        raise InputError("it is cut off before its END_CFG")
    headings, tables = _sections(lines[: lines.index("end_cfg")])
    names, rows = headings.get("atomdata", []), tables["atomdata"]
    require_rows(sum(len(row) == len(names) for row in rows), count := count or len(rows))
    if len(rows) > count:
        raise InputError(f"its Size is {count}, but it lists {len(rows)} atoms")
    columns = dict(zip(names, np.array(rows, dtype=float).T, strict=False))
    prefix = "direct" if "direct_x" in names else "cartes"
    if not columns.keys() >= {"type", *(f"{prefix}_{axis}" for axis in "xyz")}:
        raise InputError("its AtomData needs the columns type, and cartes_x or direct_x to z")
    positions = np.column_stack([columns[f"{prefix}_{axis}"] for axis in "xyz"])
    atoms = Atoms(mapped(columns["type"], source.type_map, first=0), positions)
    # A wire or a slab has fewer vectors.
    for axis, vector in enumerate(tables["supercell"]):
        atoms.cell[axis], atoms.pbc[axis] = list(map(float, vector)), True
    if prefix == "direct":
        atoms.positions = positions @ atoms.cell[:]
    atoms.arrays.update({name: columns[name] for name in ("fx", "fy", "fz") if name in names})
    if "energy" in headings:
        atoms.info["energy"] = np.array(headings["energy"] or tables["energy"], dtype=float)
    for row in tables["plusstress"]:  # times the volume, and positive under compression
        parts = dict(zip(headings["plusstress"], map(float, row), strict=True))
        atoms.info["virial"] = [parts[name] for name in _VOIGT]
    return atoms


def _sections(lines: list[str]) -> tuple[dict[str, list[str]], dict[str, list[list[str]]]]:
    """By keyword, the words after it and the rows of numbers below it."""
    headings: dict[str, list[str]] = {}
    tables = defaultdict(list)
    keyword = ""
    for line in lines:
        words = line.replace(":", " ").split()
        if re.match(r"[-+.\d]|nan\b|inf\b", line):
            tables[keyword].append(words)
        else:
            keyword = words[0].replace("atomic_data", "atomdata")
            headings[keyword] = words[1:]
    return headings, tables
