"""LAMMPS text dumps. ASE alone would take type 1 for hydrogen."""

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import takewhile

from ase import Atoms
from ase.calculators.lammps import convert

from forcebench.errors import InputError
from forcebench.systems.readers.atom_types import AtomType, numbers_of_types
from forcebench.systems.readers.elements import by_name, is_element, of_type
from forcebench.systems.readers.lammps_units import daltons, require_style
from forcebench.systems.readers.names import Named, numbers_of
from forcebench.systems.readers.source import IndexedFrame, Source, atom_count, parsed, require_rows

_BOUNDS = re.compile(r"(xy xz yz|abc origin)? *((?:[pfsm]{2} *){3})?(xy xz yz)?")
_COMPUTED = re.compile(r"[cfv]_.*")
_FOR_ASE = re.compile(r"[xyz]s?u?|f[xyz]")


def frames(source: Source) -> Iterator[IndexedFrame]:
    lines: list[str] = []
    start, count, units = 1, 0, None
    for number, line in enumerate(source.lines(), start=1):
        if line.startswith(("ITEM: TIME", "ITEM: UNITS")):
            if any(one.startswith("ITEM: NUMBER") for one in lines[:4]):
                yield IndexedFrame(partial(_frame, source, lines, units), start, count)
            lines, start = [], number
        elif lines and lines[-1].startswith("ITEM: NUMBER OF ATOMS") and line.strip():
            count = atom_count(line, number)
        elif lines and lines[-1].startswith("ITEM: UNITS") and line.strip():
            units = require_style(line.strip())  # stated once, before the first frame
        lines += [line] if line.strip() else []
    yield IndexedFrame(partial(_frame, source, lines, units), start, count)


def _frame(source: Source, lines: list[str], units: str | None) -> Atoms:
    header = re.search(
        r"NUMBER OF ATOMS\n\s*(\d+)\n.*BOX BOUNDS *([^\n]*).*ITEM: ATOMS ([^\n]*)",
        "".join(lines[:12]),
        re.S,
    )
    if not header:
        raise InputError("it is cut off before its atoms")
    count, names = int(header[1]), header[3].split()
    if not (bounds := _BOUNDS.fullmatch(header[2])):
        raise InputError(f"its BOX BOUNDS must be like pp pp ff, not {header[2][:40]!r}")
    start = next(n for n, line in enumerate(lines) if line.startswith("ITEM: ATOMS"))
    rows = [
        line.split() for line in takewhile(lambda line: "ITEM:" not in line, lines[start + 1 :])
    ]
    if sum(len(row) == len(names) for row in rows) > count:
        raise InputError(f"its header says {count} atoms, but it lists {len(rows)}")
    rows = rows[:count]
    require_rows(sum(len(row) == len(names) for row in rows), count)
    if "id" in names:
        rows.sort(key=lambda row: int(row[names.index("id")]))
    columns = {name: [row[index] for row in rows] for index, name in enumerate(names)}
    kept = {name: column for name, column in columns.items() if _FOR_ASE.fullmatch(name)}
    body = [f"1 {' '.join(row)}\n" for row in zip(*kept.values(), strict=True)]
    title = f"ITEM: ATOMS type {' '.join(kept)}\n"
    box = f"BOX BOUNDS {bounds[1] or bounds[3] or ''} pp pp pp"  # the one order that ASE knows
    head = re.sub("BOX BOUNDS.*", box, "".join(lines[:start]))
    atoms = parsed([head, title, *body], "lammps-dump-text", units=units or "metal")
    atoms.numbers = _numbers(source, columns, count, units or "metal")
    atoms.pbc = [side == "pp" for side in (bounds[2] or "pp pp pp").split()]
    if atoms.calc:  # ASE makes up an energy of zero
        atoms.arrays["forces"], atoms.calc = atoms.calc.results["forces"], None
    # The sum of a column such as c_pe can be the energy, but not where real and metal look alike.
    for name in filter(_COMPUTED.fullmatch, names if units else []):
        atoms.info[name] = convert(sum(map(float, columns[name])), "energy", units, "ASE")
    return atoms


def _numbers(source: Source, columns: dict[str, list[str]], count: int, units: str) -> list[int]:
    types = columns.get("type", [])
    is_numbered = bool(types) and all(map(str.isdecimal, types))
    labels = columns.get("typelabel", types if types and not is_numbered else [""] * count)
    masses = [daltons(mass, units) for mass in columns.get("mass", [])] or [0.0] * count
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
