"""LAMMPS text dumps, in Å. ASE alone would take type 1 for hydrogen."""

import re
from collections.abc import Iterator
from functools import cache, partial

from ase import Atoms

from forcebench.errors import InputError
from forcebench.systems.readers.atom_types import AtomType, numbers_of_types
from forcebench.systems.readers.elements import by_name, is_element, of_type
from forcebench.systems.readers.names import Named, numbers_of
from forcebench.systems.readers.source import IndexedFrame, Source, atom_count, parsed, require_rows

_BOUNDS = re.compile(r"(xy xz yz|abc origin)? *([pfsm]{2} +[pfsm]{2} +[pfsm]{2})?( xy xz yz)?")
_COORDINATES = re.compile(r"[xyz]s?u?")


def frames(source: Source) -> Iterator[IndexedFrame]:
    lines: list[str] = []
    start, count = 1, 0
    for number, line in enumerate(source.lines(), start=1):
        if line.startswith("ITEM: TIMESTEP"):
            if len(lines) > 4:
                yield IndexedFrame(partial(_frame, source, lines), start, count)
            lines, start = [], number
        if lines and lines[-1].startswith("ITEM: NUMBER OF ATOMS"):
            count = atom_count(line, number)
        lines += [line] if line.strip() else []
    yield IndexedFrame(partial(_frame, source, lines), start, count)


def _frame(source: Source, lines: list[str]) -> Atoms:
    header = re.search(
        r"NUMBER OF ATOMS\n\s*(\d+)\n.*ITEM: ATOMS ([^\n]*)", "".join(lines[:12]), re.S
    )
    if not header:
        raise InputError("it is cut off before its atoms")
    count, names = int(header[1]), header[2].split()
    start = next(n for n, line in enumerate(lines) if line.startswith("ITEM: ATOMS"))
    for bounds in re.findall(r"ITEM: BOX BOUNDS *(.*)", "".join(lines[:start])):
        if not _BOUNDS.fullmatch(bounds):
            raise InputError(f"its BOX BOUNDS must be like pp pp ff, not {bounds[:40]!r}")
    rows = [line.split() for line in lines[start + 1 : start + 1 + count]]
    require_rows(sum(len(row) == len(names) for row in rows), count)
    if "id" in names:
        rows.sort(key=lambda row: int(row[names.index("id")]))
    columns = {name: [row[index] for row in rows] for index, name in enumerate(names)}
    kept = {name: column for name, column in columns.items() if _COORDINATES.fullmatch(name)}
    body = [f"1 {' '.join(row)}\n" for row in zip(*kept.values(), strict=True)]
    title = f"ITEM: ATOMS type {' '.join(kept)}\n"
    atoms = parsed([*lines[:start], title, *body], "lammps-dump-text")
    atoms.numbers = _numbers(source, columns, count)
    return atoms


def _numbers(source: Source, columns: dict[str, list[str]], count: int) -> list[int]:
    types = columns.get("type", [])
    is_numbered = bool(types) and all(map(str.isdecimal, types))
    labels = columns.get("typelabel", types if types and not is_numbered else [""] * count)
    masses = [float(mass) for mass in columns.get("mass", [])] or [0.0] * count
    elements = columns.get("element", [])
    # Without `dump_modify element`, LAMMPS calls every type C.
    if elements and not (set(elements) == {"C"} and len(set(types)) > 1):
        symbols = {one: one.capitalize() if is_element(one) else one for one in set(elements)}
        labels = [symbols[element] for element in elements]
    if is_numbered:
        facts = zip(map(int, types), labels, masses, strict=True)
        return numbers_of_types([AtomType(*each) for each in facts], source.type_map).tolist()
    if not any(labels) and not any(masses):
        raise InputError("its atoms need a column `type`, `element` or `mass`")

    @cache
    def named(label: str, mass: float) -> Named:
        options = by_name(label) if len(by_name(label)) > 1 else frozenset()
        symbol = of_type(label, mass)
        return Named(label or str(mass), frozenset([symbol]) if symbol else options)

    return numbers_of(list(map(named, labels, masses)), source.type_map)
