"""CIF. ASE alone would read the symbol SI as sulphur, and compare every site with every other."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from io import BytesIO
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.io.cif import parse_cif

from forcebench.core.frames import Frame
from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError
from forcebench.systems.geometry import first_in_place
from forcebench.systems.readers.elements import by_name, is_element, letters_of
from forcebench.systems.readers.names import Named, numbers_of
from forcebench.systems.readers.source import IndexedFrame, Source

_FULL = 0.999


def frames(source: Source) -> Iterator[IndexedFrame]:
    text = "".join(source.lines()).encode("latin-1", "replace")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        blocks = list(parse_cif(BytesIO(text)))
    # ASE drops a row with the wrong number of columns, and only warns.
    last_row = str(text.decode("latin-1").rstrip().rpartition("\n")[2].split())
    for message in (str(warning.message) for warning in warned):
        if last_row in message or "incomplete" in message:
            raise InputError(f"it is cut off in its last row ({message})")
        source.notes[message] = message
    for block in blocks:
        if "_atom_site_type_symbol" in block or "_atom_site_label" in block:
            yield IndexedFrame(partial(_frame, source, block))


def _frame(source: Source, block: Any) -> Atoms:
    key = "_atom_site_type_symbol" if "_atom_site_type_symbol" in block else "_atom_site_label"
    numbers = numbers_of(_named(block, key), source.type_map)
    block._tags[key] = [chemical_symbols[number] for number in numbers]
    sites = block.get_unsymmetrized_structure()
    given = block.get("_atom_site_occupancy") or [1] * len(sites)
    shares = np.array([1 if isinstance(share, str) else share for share in given], dtype=float)
    if (shares < _FULL).any():
        source.notes["occupancy"] = "partly occupied sites are filled with their main element"
    if sites.cell.rank < 3:
        return sites
    atoms = _expanded(sites, shares, block)
    if re.match("_atom_site_(?!aniso)", list(block)[-1]) and (shares >= _FULL).all():
        _require_formula(atoms, str(block.get("_chemical_formula_sum", "")))
    return atoms


def _require_formula(atoms: Atoms, formula: str) -> None:
    """Nothing else shows a cut between two sites. Hydrogens are often not located."""
    if not re.fullmatch(r"([A-Z][a-z]?\d*( +|$))+", formula):
        return
    amounts: Counter[str] = Counter()
    for symbol, amount in re.findall(r"([A-Z][a-z]?)(\d*)", formula):
        amounts[symbol] += int(amount or 1)
    found = Counter(atoms.symbols)
    heavy = [symbol for symbol in amounts if is_element(symbol) and symbol != "H"]
    multiples = {found[symbol] / amounts[symbol] for symbol in heavy}
    if len(multiples) > 1 or min(multiples, default=1) < 1:
        raise InputError(
            f"it is cut off, or its _chemical_formula_sum {formula!r} is not that of its sites, "
            f"{atoms.get_chemical_formula()}"
        )


def _named(block: Any, key: str) -> list[Named]:
    formula = str(block.get("_chemical_formula_sum", ""))
    terms = re.findall(r"[A-Z][a-z]?", formula) + re.findall(r"[A-Za-z]+", formula)
    present = {term.capitalize() for term in terms if is_element(term)} | set("H" * ("D" in terms))

    @cache
    def named(label: str) -> Named:
        letters, options = letters_of(label), by_name(label)
        is_label = key == "_atom_site_label"
        if is_element(letters) and not is_label:
            return Named(label, frozenset([letters.capitalize()]))
        if letters[1:2].islower():  # a symbol such as Ca1, or a word such as Wat1
            options = options if is_element(letters[:2]) else frozenset()
            if not present or letters[:2].capitalize() in present:
                options &= {letters[:2].capitalize()}
        return Named(label, options & present if present else options)

    return [named(str(label)) for label in block[key]]


def _expanded(sites: Atoms, shares: Any, block: Any) -> Atoms:
    """Every image of every site under the space group, with one atom in each place."""
    rotations, shifts = map(np.array, zip(*block.get_spacegroup(True).get_symop(), strict=True))
    metric = sites.cell[:] @ sites.cell[:].T
    if (
        np.abs(rotations.transpose(0, 2, 1) @ metric @ rotations - metric).max()
        > 0.05 * metric.max()
    ):
        raise InputError(
            "its cell lacks the symmetry of its space group, in the standard setting: list the "
            "operations under _space_group_symop_operation_xyz"
        )
    require_few_atoms(len(sites) * len(shifts), "with every image of its sites, it")
    images = (np.einsum("oij,sj->soi", rotations, sites.get_scaled_positions()) + shifts % 1) % 1
    site = np.repeat(np.arange(len(sites)), len(shifts))
    atoms = Atoms(sites.numbers[site], scaled_positions=images.reshape(-1, 3), cell=sites.cell)
    atoms.pbc = True
    first = first_in_place(Frame.from_atoms(atoms))
    main_last = np.argsort(shares[site], kind="stable")
    main = atoms.numbers.copy()
    main[first[main_last]] = atoms.numbers[main_last]
    # Two elements that each fill a place are kept, and so refused as an overlap.
    is_full = shares[site] >= _FULL
    clashes = is_full & is_full[first] & (atoms.numbers != atoms.numbers[first])
    atoms.numbers = main
    return atoms[(first == np.arange(len(first))) | clashes]
