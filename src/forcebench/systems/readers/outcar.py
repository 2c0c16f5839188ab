"""VASP's OUTCAR. ASE alone fails on machine-learned steps, van der Waals terms and NWRITE=0."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np
from ase import Atoms, units

from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError
from forcebench.systems.readers.atom_types import mapped
from forcebench.systems.readers.elements import is_element
from forcebench.systems.readers.source import IndexedFrame, Source

# Wide numbers run into each other, and those too wide for their field are stars.
_NUMBER = re.compile(r"-?\d*\.\d+(?:[eE][-+]\d+)?|NaN|\*+")
_POTENTIAL = re.compile(r"POTCAR: +(?:(?:PAW|US|NC)\S* +)?([A-Z][a-z]?)")
_KILOBAR = 0.1 * units.GPa


@dataclass
class _Step:
    """The lines of an ionic step, which are parsed only if it is selected."""

    is_learned: bool = False
    line: int = 0
    stress: str = ""
    cell: list[str] = field(default_factory=list)
    table: list[str] = field(default_factory=list)
    energies: str = ""


def frames(source: Source) -> Iterator[IndexedFrame]:
    """The ab initio steps. A run that has none gives its machine-learned ones."""
    for wants_learned in (False, True):
        kept = others = unprinted = 0
        for numbers, step in _steps(source):
            if step.is_learned != wants_learned:
                others += 1
            elif step.table and step.energies:
                kept += 1
                yield IndexedFrame(partial(_frame, numbers, step), step.line, len(numbers))
            else:
                unprinted += 1
        left_out = {"machine-learned (ML)": others * (not wants_learned), "incomplete": unprinted}
        for kind, count in left_out.items():
            if kept and count:
                source.notes[kind] = f"left out {count} {kind} step(s)"
        if kept:
            return
    raise InputError("it is cut off, or no ionic step has both positions and an energy")


def _steps(source: Source) -> Iterator[tuple[list[int], _Step]]:
    lines = enumerate(source.lines(), start=1)
    potentials: list[str] = []
    listed: list[str] = []
    numbers: list[int] = []
    step = _Step()

    def following(count: int) -> list[str]:
        return [text for _, text in islice(lines, count)]

    for number, line in lines:
        if "POTCAR:" in line and (potential := _POTENTIAL.search(line)):
            listed.append(potential[1])
        elif "ions per type" in line:
            potentials, listed = listed or potentials, []  # joined runs each list their own
            numbers = _numbers(source, potentials, list(map(int, line.partition("=")[2].split())))
        elif "direct lattice vectors" in line:
            step.cell = following(3)
        elif "in kB " in line:
            step.stress = line
        elif "TOTAL-FORCE" in line and "POSITION" in line:
            if not numbers:
                raise InputError("its header lacks the line `ions per type`")
            step.line, step.is_learned = number, "(ML)" in line
            step.table = following(len(numbers) + 1)[1:]
        elif "FREE ENERGIE OF THE ION-ELECTRON" in line:
            is_learned = not line.lstrip().startswith("FREE")
            step.table = step.table if step.is_learned == is_learned else []
            energies = "".join(following(4))
            step.is_learned, step.energies = is_learned, energies * ("(sigma->0) = " in energies)
            yield numbers, step
            step = _Step(cell=step.cell)
    if step.table:
        yield numbers, step


def _numbers(source: Source, potentials: list[str], counts: list[int]) -> list[int]:
    """The potentials are listed once in order, and then again as each is read."""
    require_few_atoms(sum(counts), "it")
    symbols = potentials[: len(counts)]
    is_clear = len(symbols) == len(counts) and all(map(is_element, symbols))
    types = np.repeat(range(1, len(counts) + 1), counts)
    return mapped(types, source.type_map or symbols * is_clear).tolist()


def _frame(numbers: list[int], step: _Step) -> Atoms:
    if not step.cell:
        raise InputError("it prints no lattice vectors")
    table = np.array([_values(row, 6) for row in step.table])
    atoms = Atoms(numbers, table[:, :3], cell=[_values(row, 3) for row in step.cell], pbc=True)
    prefix = "ML_" * step.is_learned
    atoms.arrays[f"{prefix}forces"] = table[:, 3:]
    for name, mark in (("energy", "(sigma->0) ="), ("free_energy", "TOTEN")):
        atoms.info[prefix + name] = _values(step.energies.partition(mark)[2], 1)[0]
    if len(_NUMBER.findall(step.stress)) == 6:  # a pressure, as xx yy zz xy yz zx
        pressure = np.array(_values(step.stress, 6))[[0, 1, 2, 4, 5, 3]]
        atoms.info[f"{prefix}stress"] = -_KILOBAR * pressure
    return atoms


def _values(text: str, count: int) -> list[float]:
    if len(found := _NUMBER.findall(text)) < count:
        raise InputError(f"it is cut off, or lacks a number, in {' '.join(text.split())[:60]!r}")
    return [np.nan if "*" in word else float(word) for word in found[:count]]
