"""Formats that go to ASE whole. Where it guesses at the elements, they are settled again."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ase.io
from ase import Atoms
from ase.data import chemical_symbols
from ase.io.formats import ioformats

from forcebench.systems.readers.atom_types import AtomType, numbers_of_types
from forcebench.systems.readers.elements import by_mass, by_name
from forcebench.systems.readers.names import Named, in_residues, numbers_of
from forcebench.systems.readers.source import IndexedFrame, Source

# With these for its species, an atom's number is its type plus one.
_OPTIONS: dict[str, dict[str, Any]] = {"gpumd": {"species": chemical_symbols[1:]}}


def frames(source: Source, format: str) -> Iterator[IndexedFrame]:
    with TemporaryDirectory() as folder:
        path, options = source.path, _OPTIONS.get(format, {})
        if path.is_file() and not ioformats[format].isbinary and not source.is_plain():
            path = Path(folder) / source.inner_name
            with path.open("w", encoding="utf-8") as clean:
                clean.writelines(source.text())
        for atoms in ase.io.iread(str(path), ":", format, do_not_split_by_at_sign=True, **options):
            yield IndexedFrame(partial(_settled, source, format, atoms), atoms=len(atoms))


def _settled(source: Source, format: str, atoms: Atoms) -> Atoms:
    if format == "gpumd":
        facts = zip(atoms.numbers.tolist(), atoms.get_masses().tolist(), strict=True)
        types = [AtomType(number - 1, mass=mass) for number, mass in facts]
        atoms.numbers = numbers_of_types(source, types, first=0)
    elif format == "lammps-dump-binary":
        atoms.numbers, atoms.calc = source.numbers(atoms.numbers, first=1), None
    elif "dlp4_labels" in atoms.arrays:
        atoms.numbers = numbers_of(_dl_poly_names(atoms), source.type_map)
    return atoms


def _dl_poly_names(atoms: Atoms) -> list[Named]:
    """ASE cuts the name CL into carbon and the label L."""
    pairs = zip(atoms.symbols, atoms.arrays["dlp4_labels"], strict=True)
    names = [symbol + label for symbol, label in pairs]
    named = in_residues(names, [""] * len(names), [0] * len(names))
    if "masses" not in atoms.arrays:
        return named
    return [
        atom._replace(options=by_name(atom.name) & by_mass(mass) or atom.options)
        for atom, mass in zip(named, atoms.get_masses().tolist(), strict=True)
    ]
