"""Units that an XYZ comment states in words, as the keys that would state them."""

import re

from ase.data import chemical_symbols

from forcebench.errors import InputError
from forcebench.systems.stated_units import StatedUnits
from forcebench.systems.units import KINDS, size_of

_AFTER_NUMBERS = re.compile(
    r'(?<!\S)(\w*(?:energy|stress|virial|lattice)\w*)\s*=\s*("?)([-+.\d](?:[-+.\d ]|e(?=[-+\d]))*)'
    r'(?:\2 *)?[(\[]?([^\W\d][\w./^]*)[)\]]?"?(?=[\s,;]|$)(?!\s*=)',
    re.I,
)
_PHRASE = re.compile(
    r"\b(coord(?:inate)?s?|positions?|geometry|x_centroid|cell|lattice|energy|energies|forces?|"
    r"stress|units?)(?: are| is)?\s*(\bin\b|[:(\[{])\s*(atomic[ _]units?|[^\W\d][\w./^]+|Å)",
    re.I,
)
# Not 1.4 Bohr or hartree/Bohr, and no atomic units beside what may be an energy.
_HINT = re.compile(
    r"(?<![\d/*])(?<!\d )(?<!from )\bbohrs?\b|\bin nm\b|^(?!.*\d\.\d).*\bin (a\.u\b|atomic units)",
    re.I,
)


def with_units_apart(comment: str) -> str:
    """From `energy=-76.4 Ha` to `energy=-76.4 energy_unit=Ha`."""

    def apart(pair: re.Match[str]) -> str:
        name, _, numbers, unit = pair.groups()
        is_apart = _is_unit(unit) and "unit" not in name.lower()
        return f'{name}="{numbers}" {name}_unit="{unit}"' if is_apart else pair[0]

    return _AFTER_NUMBERS.sub(apart, comment)


def units_in_prose(prose: str) -> dict[str, str]:
    """As in `coordinates in Bohr`, `units: nm`, or i-PI's `positions{atomic_unit}`."""
    stated = {}
    is_of_the_past = re.search("convert|original", prose, re.I)
    for phrase in [] if is_of_the_past else _PHRASE.finditer(prose):
        subject, mark, unit = phrase.groups()
        if mark == "{" or _is_unit(unit):
            stated[subject.replace("x_centroid", "positions") + "_unit"] = unit
            prose = prose.replace(phrase[0], "")
    if (hint := _HINT.search(prose)) and "length" not in StatedUnits.of(stated).units:
        raise InputError(
            f"its comment says {hint[0].strip()[-40:]!r}, which may be the unit of its positions: "
            "add length_unit=Bohr or length_unit=Angstrom to it"
        )
    return stated


def _is_unit(word: str) -> bool:
    """Au is gold."""
    return word.rstrip(".") not in chemical_symbols and any(size_of(word, kind) for kind in KINDS)
