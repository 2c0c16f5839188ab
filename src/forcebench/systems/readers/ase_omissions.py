"""What ASE's readers pass over: a file that is cut off, and a unit that it states."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any
from xml.etree.ElementTree import ParseError, XMLPullParser

from ase import Atoms

from forcebench.errors import InputError
from forcebench.systems.readers.source import Source, require_rows
from forcebench.systems.units import required_size

_ENDS = {
    "cp2k-restart": r"&END SUBSYS",
    "dmol-car": r"^end",
    "nwchem-in": r"^ *geometry(?s:.*)^ *end\n\n",
    "res": r"^END",
    "runnerdata": r"^ *end\s*\Z",
    "turbomole": r"\$coord(?s:.*)^\$",
}
_COUNTS = {
    "dlp4": r"\A.*\n *\d+ +\d+ +(\d+)(?!\S)",
    **dict.fromkeys(["mol", "sdf"], r"\A(?:.*\n){3}([ \d]{2}\d)"),
    "rmc6f": r"^Number of atoms: *(\d+)",
}
_COLUMNS = "id type x y z vx vy vz fx fy fz"
# Where the unit of length is stated, and the unit that ASE takes in any case.
_UNITS = {
    "cfg": (r"^ *A *= *(\S+ +[a-z]+)", "Å"),
    "gaussian-in": (r"^ *#(?:.+\n)*?.*\bunits? *[=(]\S*?\b(au|bohrs?)\b", "Å"),
    "nwchem-in": (r"^ *(?:geometry|system)\b.*\bunits +(\S+)", "Å"),
    "turbomole": (r"^\$coord +(angs|frac)", "Bohr"),
}


def checked(source: Source, format: str, frames: Iterator[Atoms]) -> Iterator[Atoms]:
    if format == "vasp-xml":
        frames = islice(frames, _whole_steps(source))
    text = "".join(source.lines()) if format in _ENDS | _COUNTS | _UNITS else ""

    def found(pattern: str) -> list[str]:
        return re.findall(pattern, text, re.I | re.M)

    if format in _ENDS and not found(_ENDS[format]):
        raise InputError("it is cut off: the line that ends its atoms is missing")
    if format == "turbomole" and found(r"^\$periodic +[123]") and not source.cell_is_given:
        raise InputError("ASE does not read its $periodic cell: give system.cell=[a,b,c]")
    if format == "lammps-dump-binary":
        _require_usual_columns(source)
    size = 1.0
    if format in _UNITS and (stated := found(_UNITS[format][0])):
        size = required_size(stated[-1], "length") / required_size(_UNITS[format][1], "length")
    for atoms in frames:
        for count in found(_COUNTS[format]) if format in _COUNTS else []:
            require_rows(len(atoms), int(count))
        atoms.set_cell(size * atoms.cell[:])
        atoms.positions *= size
        yield atoms


def _require_usual_columns(source: Source) -> None:
    """ASE takes any eleven columns of a binary dump for these, and its lengths for Å."""
    with source.path.open("rb") as file:
        head = file.read(512)
    is_usual = _COLUMNS.encode() in head and not re.search(
        rb"\0(lj|si|cgs|electron|micro|nano)", head
    )
    if b"DUMPCUSTOM" in head and not is_usual:
        raise InputError(f"a binary dump must hold {_COLUMNS}, in Å: write a text dump")


def _whole_steps(source: Source) -> int | None:
    """Of a vasprun.xml that breaks off. ASE fills the rest of a broken step with zeros."""
    parser: Any = XMLPullParser()
    steps = 0
    try:
        for line in source.text():
            parser.feed(line)
            for _, element in parser.read_events():
                steps += element.tag == "calculation"
                element.clear()
        parser.close()
    except ParseError as error:
        if not steps:
            raise InputError(f"it is cut off before the end of its first step ({error})") from None
        source.notes["cut"] = f"it is cut off after {steps} whole step(s), which are used"
        return steps
    return None
