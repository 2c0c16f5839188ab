"""LAMMPS data files and text dumps, in Å. ASE alone would take type 1 for hydrogen."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from ase import Atoms
from ase.data import atomic_masses, chemical_symbols

from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError
from forcebench.systems.readers.source import IndexedFrame, Source, parsed

_STYLES = ("atomic", "charge", "full", "angle", "bond", "molecular")
_MASS_TOLERANCE = 0.015  # daltons; the united atom CH2 is 0.02 from nitrogen


def data_frames(source: Source) -> Iterator[IndexedFrame]:
    yield IndexedFrame(partial(_data, source))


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
    labels = _take_labels(lines)
    atoms = parsed(lines, "lammps-data")
    if not source.type_map and labels and set(labels.values()) <= set(chemical_symbols):
        source = replace(source, type_map=labels)
    if source.type_map or not _masses_name_elements(atoms):
        atoms.numbers = source.numbers(atoms.arrays["type"], first=1)
    return atoms


def _take_labels(lines: list[str]) -> dict[str, str]:
    """The atom types' labels by number. `lines` gets numbers in their place."""
    labels: dict[str, str] = {}
    section = ""
    for place, line in enumerate(lines[1:], start=1):
        words = line.partition("#")[0].split()
        if words and words[0][0].isalpha() and words[0] not in labels.values():
            section = " ".join(words)
        elif words and section == "Atom Type Labels":
            labels[words[0]] = words[1]
        elif words and labels and section in ("Masses", "Atoms"):
            numbers = {label: number for number, label in labels.items()}
            lines[place] = " ".join(numbers.get(word, word) for word in words) + "\n"
        if section == "Atom Type Labels":
            lines[place] = "\n"
    return labels


def _masses_name_elements(atoms: Atoms) -> bool:
    if "masses" not in atoms.arrays or not atoms.numbers.all():
        return False
    return np.abs(atoms.get_masses() - atomic_masses[atoms.numbers]).max() < _MASS_TOLERANCE


def dump_frames(source: Source) -> Iterator[IndexedFrame]:
    lines: list[str] = []
    start = 1
    for number, line in enumerate(source.lines(), start=1):
        if line.startswith("ITEM: TIMESTEP"):
            if len(lines) > 4:
                yield IndexedFrame(partial(_dump, source, lines), start)
            lines, start = [], number
        if lines and lines[-1].startswith("ITEM: NUMBER OF ATOMS"):
            require_few_atoms(int(line), f"the frame at line {start}")
        lines += [line] if line.strip() else []
    yield IndexedFrame(partial(_dump, source, lines), start)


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
    atoms.calc = None  # ASE puts an energy of zero beside a dump's forces
    if "mass" in columns:
        atoms.set_masses([float(row[columns.index("mass")]) for row in _by_id(rows, columns)])
    is_named = "element" in columns or _masses_name_elements(atoms)
    if "type" in columns and (source.type_map or not is_named):
        atoms.numbers = source.numbers(atoms.arrays["type"], first=1)
    return atoms


def _by_id(rows: list[list[str]], columns: list[str]) -> list[list[str]]:
    return sorted(rows, key=lambda row: int(row[columns.index("id")])) if "id" in columns else rows
