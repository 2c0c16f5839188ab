"""Atomic numbers for atoms that have names, from their residues or from `system.type_map`."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from forcebench.errors import InputError
from forcebench.systems.readers.elements import atomic_number, by_name, is_element, letters_of
from forcebench.systems.readers.source import TypeMap

_AMINO_ACIDS = {
    *("ALA", "ARG", "ASN", "ASP", "CYS", "GLN", "GLU", "GLY", "HIS", "ILE", "LEU", "LYS", "MET"),
    *("PHE", "PRO", "SER", "THR", "TRP", "TYR", "VAL", "ACE", "NME", "NMA", "NAC", "HYP", "ASH"),
    *("GLH", "LYN", "CYX", "CYM", "HID", "HIE", "HIP", "HSD", "HSE", "HSP"),
}
_NUCLEOTIDES = {kind + base for kind in ("", "D", "R") for base in "ACGTU"}
_HAEMS = {"HEM", "HEC"}
_WATERS = {"SOL", "WAT", "HOH", "TIP", "SPC", "SPCE"}
_NAMES_SHOWN = 8


class Named(NamedTuple):
    """An atom, with the elements that its file leaves possible."""

    name: str
    options: frozenset[str]
    residue: str = ""
    is_settled: bool = False  # then a map's entry for the bare name is meant for other atoms
    is_alone: bool = False


def numbers_of(
    atoms: Sequence[Named],
    type_map: TypeMap,
    place: Callable[[int], str] = "atom {} has no chemical element".format,
) -> list[int]:
    chosen = {atom: _chosen(atom, type_map) for atom in atoms}
    if unsettled := [atom for atom, options in chosen.items() if len(options) != 1]:
        first = unsettled[0]
        inside = f" in the residue {first.residue}" if first.residue else ""
        doubt = f"may be {' or '.join(sorted(first.options))}"
        doubt = doubt if len(first.options) > 1 else "names no element for certain"
        keys = list(dict.fromkeys(letters_of(atom.name) or atom.name for atom in unsettled))
        entries = ",".join(f"{key}:ELEMENT" for key in keys[:_NAMES_SHOWN])
        raise InputError(
            f"{place(atoms.index(first))}: {first.name}{inside} {doubt}. "
            f"Give 'system.type_map={{{entries}}}'"
        )
    numbers = {atom: atomic_number(min(options)) for atom, options in chosen.items()}
    return [numbers[atom] for atom in atoms]


def _chosen(atom: Named, type_map: TypeMap) -> frozenset[str]:
    if isinstance(type_map, Mapping):
        given = {str(key): symbol for key, symbol in type_map.items()}
        bare = [atom.name, letters_of(atom.name)]
        keys = [f"{atom.residue}/{name}" for name in bare] + ([] if atom.is_settled else bare)
        return next((frozenset([given[key]]) for key in keys if key in given), atom.options)
    listed = {symbol.capitalize() for symbol in type_map or ()}
    return atom.options & listed if listed and len(atom.options) > 1 else atom.options


def in_residues(
    names: Sequence[str], residues: Sequence[str], members_of: Sequence[Hashable]
) -> list[Named]:
    """Atoms of one residue have the same residue name and the same entry in `members_of`."""
    groups = list(zip(residues, members_of, strict=True))
    members = defaultdict(set)
    for name, group in zip(names, groups, strict=True):
        members[group].add(name)
    traits = cache(_traits)
    by_group = {group: traits(frozenset(held)) for group, held in members.items()}
    named = cache(_in_residue)
    return [named(n, group[0], *by_group[group]) for n, group in zip(names, groups, strict=True)]


def is_organic_name(name: str) -> bool:
    """As in CA, NE2 or HO3: an element, and then a place in a chain or a bonded atom."""
    letters = letters_of(name).upper()
    return letters[:1] == "H" or (letters[:1] in ("C", "N", "O") and letters[1:2] in "ABDE")


def _traits(names: frozenset[str]) -> tuple[bool, bool]:
    """Whether a residue has one kind of atom, and whether its small letters are in symbols."""
    letters = set(map(letters_of, names))
    in_mixed_case = [one for one in letters if one[:1].isupper() and one[1:2].islower()]
    return len(letters) == 1, all(map(is_element, in_mixed_case))


def _in_residue(name: str, residue: str, is_alone: bool, case_tells: bool) -> Named:
    letters, options = letters_of(name), by_name(name)
    first, kind = letters[:1].upper(), letters_of(residue).upper()
    is_symbol = is_element(letters)

    def settled(symbol: str) -> Named:
        return Named(name, frozenset([symbol.capitalize()]), residue, is_settled=True)

    if is_alone and is_symbol and kind in (letters.upper(), "ION"):
        return settled(letters)
    if kind in _HAEMS and letters.upper() == "FE":
        return settled(letters)
    if kind in _WATERS and first in ("H", "O"):
        return settled(first)
    if is_symbol and letters.istitle() and case_tells:
        options = frozenset([letters])
    elif _is_organic_residue(kind):
        if first not in tuple("CHNOPS"):  # a virtual site or a bead
            options = options if letters == "D" else frozenset()
        elif len(options) == 1 or is_organic_name(name):
            return settled(first)
    elif len(options) == 1 and not is_symbol:
        # A word such as Wat, or an ion's name such as STR, need not start with its element.
        is_word = letters[1:2].islower() or (is_alone and len(letters) > 2)
        options = frozenset() if is_word and first not in tuple("CHNO") else options
    return Named(name, options, residue, is_alone=is_alone)


def _is_organic_residue(kind: str) -> bool:
    """Force fields mark a terminus or a protonation state with one more letter."""
    forms = {kind, kind[:3], kind[1:]} if len(kind) == 4 else {kind}
    return bool(forms & _AMINO_ACIDS) or kind in _NUCLEOTIDES or kind in _HAEMS
