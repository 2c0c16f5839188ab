"""Formats that go to ASE whole. Where it guesses at the elements, they are settled again."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ase.io
from ase import Atoms
from ase.data import chemical_symbols
from ase.io.formats import ioformats

from forcebench.systems.readers import ase_database
from forcebench.systems.readers.ase_omissions import checked
from forcebench.systems.readers.atom_types import AtomType, mapped, numbers_of_types
from forcebench.systems.readers.elements import by_mass, by_name, is_element
from forcebench.systems.readers.names import Named, in_residues, numbers_of
from forcebench.systems.readers.source import IndexedFrame, Source

_BINARY = ("db", "gpw", "netcdftrajectory", "abinit-gsr")  # though ASE does not mark them so
# With these for its species, an atom's number is its type plus one.
_OPTIONS: dict[str, dict[str, Any]] = {"gpumd": {"species": chemical_symbols[1:]}}
# A name, in an output its valence, a mass, and a pseudopotential.
_ESPRESSO_SPECIES = re.compile(r" *([A-Za-z]{2})\S* +(?:\d+\.\d+ +)?(\d+\.?\d*) +[A-Za-z]")

Doubts = dict[str, frozenset[str]]  # by the symbol that ASE has read, what else it may be


def frames(source: Source, format: str) -> Iterator[IndexedFrame]:
    doubts = _espresso_doubts(source) if format.startswith("espresso") else {}
    for atoms in checked(source, format, _in_any_case(source, format, [], 0)):
        yield IndexedFrame(partial(_settled, source, format, atoms, doubts), atoms=len(atoms))


def _in_any_case(source: Source, format: str, symbols: list[str], done: int) -> Iterator[Atoms]:
    """Most of ASE's readers stop at NA or cl, and quote it. They go on once it is spelled Na."""
    try:
        for atoms in islice(_read(source, format, symbols), done, None):
            done += 1
            yield atoms
    except (KeyError, ValueError) as error:
        symbol = "".join(re.findall(r"'(\w\w?)'", str(error))[:1])
        if not is_element(symbol) or symbol.istitle() or symbol in symbols:
            raise
        yield from _in_any_case(source, format, [*symbols, symbol], done)


def _read(source: Source, format: str, symbols: list[str]) -> Iterator[Atoms]:
    with TemporaryDirectory() as folder:
        path, options = source.path, _OPTIONS.get(format, {})
        is_text = path.is_file() and not ioformats[format].isbinary and format not in _BINARY
        if is_text and (symbols or not source.is_plain()):
            lines = source.text()
            for symbol in symbols:
                lines = map(partial(re.compile(rf"\b{symbol}\b").sub, symbol.title()), lines)
            path = Path(folder) / source.inner_name
            with path.open("w", encoding="utf-8") as clean:
                clean.writelines(lines)
        if format in ("db", "json"):
            yield from ase_database.rows(path, format)
        else:
            yield from ase.io.iread(str(path), ":", format, do_not_split_by_at_sign=True, **options)


def _settled(source: Source, format: str, atoms: Atoms, doubts: Doubts) -> Atoms:
    if format == "gpumd":
        facts = zip(atoms.numbers.tolist(), atoms.get_masses().tolist(), strict=True)
        types = [AtomType(number - 1, mass=mass) for number, mass in facts]
        atoms.numbers = numbers_of_types(types, source.type_map, first=0)
    elif format == "cfg":  # without `dump_modify element`, LAMMPS calls every type C
        kinds = list(zip(atoms.symbols, atoms.get_masses().tolist(), strict=True))
        order = {kind: number for number, kind in enumerate(dict.fromkeys(kinds), start=1)}
        types = [AtomType(order[one], *one) for one in kinds]
        atoms.numbers = numbers_of_types(types, source.type_map)
    elif doubts:
        named = [Named(one, doubts.get(one, frozenset()) | {one}) for one in atoms.symbols]
        atoms.numbers = numbers_of(named, source.type_map)
    elif format == "lammps-dump-binary":
        atoms.numbers, atoms.calc = mapped(atoms.numbers, source.type_map), None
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


def _espresso_doubts(source: Source) -> Doubts:
    """ASE goes by a species' name alone, though Cs may have the mass of carbon."""
    species = (row.groups() for row in map(_ESPRESSO_SPECIES.match, source.lines()) if row)
    weighed = {name.title(): by_name(name) & by_mass(float(mass)) for name, mass in species}
    return {name: found for name, found in weighed.items() if found - {name}}
