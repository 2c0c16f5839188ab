"""LAMMPS data files and text dumps, in Å. ASE alone would take type 1 for hydrogen."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
from ase import Atoms
from ase.data import atomic_masses

from forcebench.errors import InputError
from forcebench.limits import require_few_atoms
from forcebench.systems.readers.source import Source, Unread, parsed

_STYLES = ("atomic", "charge", "full", "angle", "bond", "molecular")
_MASS_TOLERANCE = 0.015  # daltons; the united atom CH2 is 0.02 from nitrogen


def data_frames(source: Source) -> Iterator[Unread]:
    yield Unread(partial(_data, source))


def _data(source: Source) -> Atoms:
    lines: list[str] = []
    count, start = 0, None
    for line in source.lines():
        words = line.partition("#")[0].split()
        if lines and words[1:] == ["atoms"]:
            require_few_atoms(count := int(words[0]), "it")
        elif lines and words == ["Atoms"]:
            start = len(lines) + 2
            if line.partition("#")[2].strip().removesuffix("/kk") not in _STYLES:
                line = "Atoms\n"  # a remark, such as the units
        lines.append(line)
    if start is None:
        raise InputError("it is cut off before its Atoms section")
    widths = [len(line.partition("#")[0].split()) for line in lines[start : start + count]]
    if (found := sum(width == widths[0] > 0 for width in widths)) < count:
        raise InputError(f"it is cut off after {found} of {count} atoms")
    if lines[start - 2] == "Atoms\n" and widths and widths[0] in (6, 9):
        raise InputError(f"line {start - 1} must say its style: `Atoms # charge` or `# molecular`")
    atoms = parsed(lines, "lammps-data")
    is_labelled = any(line.startswith("Atom Type Labels") for line in lines)
    if source.type_map or not (is_labelled or _masses_name_elements(atoms)):
        atoms.numbers = source.numbers(atoms.arrays["type"], first=1)
    return atoms


def _masses_name_elements(atoms: Atoms) -> bool:
    masses = atoms.arrays.get("masses")
    return (
        masses is not None and np.abs(masses - atomic_masses[atoms.numbers]).max() < _MASS_TOLERANCE
    )


def dump_frames(source: Source) -> Iterator[Unread]:
    lines: list[str] = []
    start = 1
    for number, line in enumerate(source.lines(), start=1):
        if line.startswith("ITEM: TIMESTEP"):
            if len(lines) > 4:
                yield Unread(partial(_dump, source, lines), start)
            lines, start = [], number
        if lines and lines[-1].startswith("ITEM: NUMBER OF ATOMS"):
            require_few_atoms(int(line), f"the frame at line {start}")
        lines += [line] if line.strip() else []
    yield Unread(partial(_dump, source, lines), start)


def _dump(source: Source, lines: list[str]) -> Atoms:
    header = re.search(
        r"NUMBER OF ATOMS\n\s*(\d+)\n.*ITEM: ATOMS ([^\n]*)", "".join(lines[:12]), re.S
    )
    if not header:
        raise InputError("it is cut off before its atoms")
    count, columns = int(header[1]), header[2].split()
    start = next(n for n, line in enumerate(lines) if line.startswith("ITEM: ATOMS")) + 1
    rows = [line.split() for line in lines[start : start + count]]
    if (found := sum(len(row) == len(columns) for row in rows)) < count:
        raise InputError(f"it is cut off after {found} of {count} atoms")
    if "element" in columns:
        for row in rows:
            row[columns.index("element")] = row[columns.index("element")].capitalize()
    atoms = parsed([*lines[:start], *(" ".join(row) + "\n" for row in rows)], "lammps-dump-text")
    if "type" in columns and (source.type_map or not {"element", "mass"} & set(columns)):
        atoms.numbers = source.numbers(atoms.arrays["type"], first=1)
    return atoms
