"""Elements from the names and masses that a file gives. What could be two of them stays open."""

import re

import numpy as np
from ase.data import atomic_masses, atomic_names, atomic_numbers, chemical_symbols

from forcebench.errors import InputError

_PLUTONIUM = 94  # beyond it, a name such as SG, NH or CM is not meant as a symbol
_SPELLED_OUT = {
    **{name.upper(): symbol for name, symbol in zip(atomic_names, chemical_symbols, strict=True)},
    **{"ALUMINUM": "Al", "CESIUM": "Cs", "SULPHUR": "S", "D": "H"},
}
_CHARMM_IONS = {"SOD": "Na", "POT": "K", "CES": "Cs", "RUB": "Rb"}
_ISOTOPES = 3.1  # daltons; also as much as repartitioning moves onto a hydrogen


def is_element(symbol: object) -> bool:
    return str(symbol).capitalize() in chemical_symbols[1:]


def atomic_number(symbol: object) -> int:
    if not is_element(symbol):
        raise InputError(f"{symbol!r} is no chemical element")
    return atomic_numbers[str(symbol).capitalize()]


def letters_of(name: str) -> str:
    return re.sub(r"[^A-Za-z].*", "", name.lstrip(" 0123456789"))


def by_name(name: str) -> frozenset[str]:
    """Every element that an atom of this name could be: CA is carbon or calcium."""
    letters = letters_of(name)
    if letters and letters.upper() in _SPELLED_OUT:
        return frozenset([_SPELLED_OUT[letters.upper()]])
    starts = {letters[:1].upper(), letters[:2].capitalize(), _CHARMM_IONS.get(letters, "")}
    return frozenset(
        symbol
        for symbol in filter(is_element, starts)
        if atomic_numbers[symbol] <= _PLUTONIUM or symbol == letters
    )


def by_mass(mass: float) -> frozenset[str]:
    """The elements of this standard weight. 14.02 is not nitrogen, but the united atom CH2."""
    tolerance = 0.015 if mass == round(mass, 1) else max(0.005, 2e-4 * mass)
    gaps = np.abs(atomic_masses[1:] - mass)
    nearest = np.flatnonzero(gaps <= min(tolerance, gaps.min() + 1e-3))
    return frozenset(chemical_symbols[index + 1] for index in nearest)


def of_type(label: str = "", mass: float | None = None, remark: str = "") -> str | None:
    """The one element that agrees with an atom type's label, its mass and a remark on it."""
    words = [word for word in re.findall(r"[A-Za-z]\w*", remark) if _is_name(word)]
    label = label or (remark.strip() if words == [remark.strip()] else "")
    found = by_mass(mass) if mass else frozenset()
    symbol = "H" if label == "D" else label
    if not found and symbol in chemical_symbols[1:]:
        is_near = not mass or abs(mass - atomic_masses[atomic_numbers[symbol]]) < _ISOTOPES
        found = frozenset([symbol] if is_near else [])
    for named in (by_name(label), frozenset().union(*map(by_name, words))):
        found = found & named if named else found
    return min(found) if len(found) == 1 else None


def _is_name(word: str) -> bool:
    """Whether a word of a remark reads as an atom's name, such as CH2, c3 or oxygen."""
    letters = letters_of(word)
    return letters.upper() in _SPELLED_OUT or len(letters) <= (3 if letters.isupper() else 2)
