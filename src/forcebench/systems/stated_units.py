"""The units that a frame states among its keys, as in `energy_unit=hartree` or `units=real`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ase import Atoms

from forcebench.errors import InputError
from forcebench.systems.label_names import GRADIENT, WORDS, words_of
from forcebench.systems.units import KINDS, derived, required_size, size_of, unit_in

_QUANTITIES = {
    **dict.fromkeys(["length", "lengths", "distance", "geometry", "r", "xyz"], "length"),
    **dict.fromkeys(["pos", "position", "positions"], "length"),
    **dict.fromkeys(["coord", "coords", "coordinate", "coordinates"], "length"),
    **dict.fromkeys(["cell", "lattice", "box"], "cell"),
    **dict.fromkeys(["e", *WORDS["energy"]], "energy"),
    **dict.fromkeys(["f", *WORDS["forces"], *GRADIENT], "forces"),
    **dict.fromkeys(["stress", "stresses", "pressure"], "stress"),
    **dict.fromkeys(["virial", "virials"], "virial"),
}
_LABEL_WORDS = set().union(*WORDS.values())
_IS_A_UNIT = re.compile(
    r"(?:(?<![a-zA-Z])[uU]|(?<=[a-z])U)(?i:nits?(?![\W_]*cell))(?![a-z])"
).search
_BASES = ["length", "energy"]  # from which the other units follow
_FILLERS = {"unit", "units", "of", "system", "total", "potential", "tensor", "vectors"}
_STYLES = {"metal": "Å eV", "real": "Å kcal/mol", "electron": "Bohr hartree"}  # LAMMPS's
_ENTRY = re.compile(r"(\w+)[\s\\]*[:=](.*?)(?=\w+[\s\\]*[:=]|$)")

Subject = str | frozenset[str]  # a quantity, or the words of one key


@dataclass
class StatedUnits:
    units: dict[Subject, str] = field(default_factory=dict)
    converted: dict[str, str] = field(default_factory=dict)  # from which unit, by kind

    @classmethod
    def of(cls, info: Mapping[Any, Any]) -> "StatedUnits":
        stated = cls()
        for key in filter(_IS_A_UNIT, map(str, info)):
            words = words_of(key) - {"unit", "units"}
            # Beside `distance=3`, distance_unit says nothing about the positions.
            is_own = words in map(words_of, map(str, info)) and not words <= _LABEL_WORDS
            for subject, unit in _statements(words if is_own else _subject(key), info[key]):
                before = stated.units.setdefault(subject, unit)
                if any(size_of(before, kind) != size_of(unit, kind) for kind in KINDS):
                    raise InputError(f"it states both {before} and {unit} for one quantity")
        return stated

    def convert_lengths(self, atoms: Atoms) -> None:
        unit = self.units.get("length", "Å")
        length, cell = (
            required_size(one, "length") for one in (unit, self.units.get("cell", unit))
        )
        if "length" not in self.units and cell != 1:
            raise InputError("it states the unit of its cell only: add length_unit=UNIT")
        atoms.positions *= length
        atoms.cell *= cell
        self.converted |= {"length": unit} if length != 1 else {}

    def sizes(self, keys: Mapping[str, str]) -> dict[str, float | None]:
        """The size of each label's unit, from its kind and key. None where it is left open."""
        units = {kind: self.units[kind] for kind in _BASES if kind in self.units}
        dimensions = {kind: kind for kind in KINDS}
        for kind, key in keys.items():
            quantity = "virial" if kind == "stress" and "virial" in key.lower() else kind
            dimensions[kind] = quantity.replace("virial", "energy")
            in_name = unit_in(key)
            if kind != "energy" and in_name.lower() == "ev":  # short for the usual unit
                in_name = {"forces": "eV/Å", "stress": "eV/Å^3"}.get(quantity, in_name)
            if unit := self.units.get(words_of(key)) or in_name or self.units.get(quantity):
                units[kind] = unit
        sizes = {kind: required_size(unit, dimensions[kind]) for kind, unit in units.items()}
        self.converted |= {kind: units[kind] for kind in keys if sizes.get(kind, 1) != 1}
        are_usual = all(size == 1 for kind, size in sizes.items() if kind != "stress")

        def implied(dimension: str) -> float | None:
            if "energy" in sizes and (dimension == "energy" or "length" in sizes):
                return derived(sizes["energy"], sizes.get("length", 1), dimension)
            return 1.0 if are_usual else None

        return {kind: sizes.get(kind) or implied(dimensions[kind]) for kind in keys}


def _subject(key: str) -> Subject:
    words = words_of(key) - {"unit", "units"}
    quantities = {_QUANTITIES.get(word, "") for word in words - _FILLERS}
    quantities -= {"length"} if "cell" in quantities else set()
    return words if "" in quantities or len(quantities) > 1 else min(quantities, default="")


def _statements(subject: Subject, value: Any) -> Iterator[tuple[Subject, str]]:
    """Without a subject, `value` is a table by quantity, a list of units, or a system's name."""
    text = str(value).strip()
    if subject:
        yield subject, text
    elif entries := list(value.items()) if isinstance(value, Mapping) else _ENTRY.findall(text):
        yield from ((_subject(str(key)), str(unit).strip(" \\")) for key, unit in entries)
    elif size_of(text, "length") and size_of(text, "energy"):  # atomic units
        yield from (("length", text), ("energy", text))
    elif isinstance(value, str | list | tuple):  # and not the number of a unit in a chain
        for unit in re.findall(r"[^][\s,;'()]+", _STYLES.get(text.lower(), text)):
            kinds = [kind for kind in KINDS if size_of(unit, kind)]
            if not kinds:
                raise InputError(f"it states the units {text[:40]!r}, and {unit!r} is not known")
            yield kinds[0], unit
