"""LAMMPS data files. ASE alone knows few atom styles, and takes type 1 for hydrogen."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ase import Atoms

from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError
from forcebench.systems.readers.atom_types import AtomType, numbers_of_types
from forcebench.systems.readers.lammps_units import daltons, require_style
from forcebench.systems.readers.source import IndexedFrame, Source, parsed, require_rows


class _Style(NamedTuple):
    """Columns, counted from 0. Three image flags may follow the `width`."""

    kind: int
    x: int
    width: int


class _Row(NamedTuple):
    line: int
    words: list[str]
    remark: str


_STYLES = {
    "atomic": _Style(1, 2, 5),
    **dict.fromkeys(["charge", "dpd", "mdpd"], _Style(1, 3, 6)),
    **dict.fromkeys(["molecular", "angle", "bond"], _Style(2, 3, 6)),
    "full": _Style(2, 4, 7),
    **dict.fromkeys(["sphere", "ellipsoid", "body", "peri", "edpd"], _Style(1, 4, 7)),
    **dict.fromkeys(["electron", "sph"], _Style(1, 5, 8)),
    **dict.fromkeys(["line", "tri", "bpm/sphere"], _Style(2, 5, 8)),
    "spin": _Style(1, 2, 9),
    "dipole": _Style(1, 3, 9),
}
_USUAL = ("atomic", "charge", "molecular", "full", "sphere", "spin")
_UNITS = re.compile(r"\bunits *= *(\w+)|\bunits:? +(lj|si|cgs|electron|micro|nano)\b", re.I)
_BOX = ("xhi", "yhi", "zhi", "yz", "avec", "bvec", "cvec", "origin")  # their lines' last words


def frames(source: Source) -> Iterator[IndexedFrame]:
    yield IndexedFrame(partial(_frame, source))


def _frame(source: Source) -> Atoms:
    titles, sections = _sections(source)
    if "Atoms" not in titles:
        raise InputError("it is cut off before its Atoms section")
    header = {row.words[-1]: row.words for row in sections[""]}
    if "atoms" not in header:
        raise InputError("its header has no line such as `192 atoms`")
    if not any(header.keys() >= set(box) for box in (_BOX[:3], _BOX[4:7])):
        raise InputError("its header lacks a line of the box, such as `0 12.4 zlo zhi`")
    count, rows = int(header["atoms"][0]), sections["Atoms"]
    require_rows(sum(len(row.words) == len(rows[0].words) for row in rows), count)
    if len(rows) > count or not count:
        raise InputError(f"its header says {count} atoms, but it lists {len(rows)}")
    stated = _UNITS.search(f"{next(source.lines())} {titles['Atoms'].remark}")
    units = require_style(stated[1] or stated[2]) if stated else "metal"
    types = _types(sections, units)
    style = _style(titles["Atoms"], rows, types)
    rows = sorted(rows, key=lambda row: int(row.words[0]))
    lines = ["title", f"{count} atoms", *(" ".join(header[key]) for key in _BOX if key in header)]
    lines += ["Atoms # atomic", ""]
    for index, (_, words, _) in enumerate(rows, start=1):
        lines.append(" ".join([f"{index} 1", *words[style.x : style.x + 3], *words[style.width :]]))
    atoms = parsed([f"{line}\n" for line in lines], "lammps-data", units=units)
    kinds = [types[row.words[style.kind]] for row in rows]
    atoms.numbers = numbers_of_types(kinds, source.type_map)
    return atoms


def _sections(source: Source) -> tuple[dict[str, _Row], dict[str, list[_Row]]]:
    """Each section's title and rows. The header is the section without a name."""
    titles: dict[str, _Row] = {}
    sections: dict[str, list[_Row]] = defaultdict(list)
    section, labels = "", set()
    for number, line in enumerate(source.lines(), start=1):
        text, _, remark = line.partition("#")
        row = _Row(number, text.split(), remark.strip())
        if number == 1 or not row.words:
            continue
        if row.words[0][0].isalpha() and row.words[0] not in labels:
            section = " ".join(row.words)
            titles[section] = row
        elif section in ("", "Atoms", "Masses", "Atom Type Labels"):
            sections[section].append(row)
            if section == "Atom Type Labels":
                labels.add(row.words[1])
            elif not section and row.words[1:] == ["atoms"]:
                require_few_atoms(int(row.words[0]), "it")
    return titles, sections


def _types(sections: dict[str, list[_Row]], units: str) -> dict[str, AtomType]:
    """By their numbers and by their labels."""
    counts = [int(row.words[0]) for row in sections[""] if row.words[1:] == ["atom", "types"]]
    require_few_atoms(count := max(counts, default=0), "its list of types")
    numbers = {row.words[1]: int(row.words[0]) for row in sections["Atom Type Labels"]}
    labels = {number: label for label, number in numbers.items()}
    numbers |= {str(number): number for number in range(1, count + 1)}
    masses = {
        numbers.get(row.words[0]): (daltons(row.words[1], units), row.remark)
        for row in sections["Masses"]
    }
    return {
        word: AtomType(number, labels.get(number, ""), *masses.get(number, ()))
        for word, number in numbers.items()
    }


def _style(title: _Row, rows: list[_Row], types: dict[str, AtomType]) -> _Style:
    """The one that the title names. Its remark may also be something else, such as the units."""
    named, width = title.remark.partition(" ")[0].removesuffix("/kk"), len(rows[0].words)
    # Where a hybrid's own columns end and its image flags begin, only the input script knows.
    styles = _STYLES | {"hybrid": _Style(1, 2, max(width, 5))}
    fitting = [
        name
        for name in ([named] if named in styles else _USUAL)
        if all(_fits(row.words, styles[name], types) for row in rows)
    ]
    has_masses = any(one.mass for one in types.values())
    if "full" in fitting and (has_masses or any(float(row.words[3]) <= 0 for row in rows)):
        fitting = ["full"]  # spheres have a density there, in place of their types' masses
    if len(fitting) == 1:
        return styles[fitting[0]]
    if named in styles:
        raise InputError(
            f"its atoms, with {width} columns, do not fit the style {named} in line {title.line} "
            "and the atom types of its header"
        )
    choices = " or ".join(f"`Atoms # {name}`" for name in fitting or ["hybrid"])
    raise InputError(f"line {title.line} must say its style, such as {choices}")


def _fits(words: list[str], style: _Style, types: dict[str, AtomType]) -> bool:
    if len(words) not in (style.width, style.width + 3) or words[style.kind] not in types:
        return False
    whole = [*words[: style.kind], *words[style.width :]]
    return all(word.lstrip("+-").isdecimal() for word in whole)
