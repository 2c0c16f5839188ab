"""The size of a unit in eV and Å, from its name as files spell it."""

import re
from functools import lru_cache
from unicodedata import normalize

from ase import units

from forcebench.errors import InputError

_SPELLINGS = {
    "length": {
        "a å aa ang angs angst angstrom ångström angstroem": 1.0,
        "bohr": units.Bohr,
        "nm nanometer nanometre": units.nm,
        "pm picometer picometre": 0.01,
    },
    "energy": {
        "ev electronvolt": 1.0,
        "mev": 1e-3,
        "ha eh hartree": units.Hartree,
        "mha meh millihartree": 1e-3 * units.Hartree,
        "ry ryd rydberg": units.Rydberg,
        "kcal kilocalorie": units.kcal / units.mol,
        "kj kilojoule": units.kJ / units.mol,
    },
    "stress": {
        "pa pascal": units.Pascal,
        "kpa": 1e3 * units.Pascal,
        "mpa": 1e6 * units.Pascal,
        "gpa gigapascal": units.GPa,
        "bar": units.bar,
        "kb kbar kilobar": 1e3 * units.bar,
        "atm": 101325 * units.Pascal,
    },
}
_KNOWN = {
    name + plural: (kind, size)
    for kind, sizes in _SPELLINGS.items()
    for names, size in sizes.items()
    for name in names.split()
    for plural in ("", "s" * (len(name) > 2))
}
KINDS = ("length", "energy", "forces", "stress")
_LENGTH_POWERS = {"energy": 0, "forces": -1, "stress": -3}
_EXAMPLES = {"length": "Bohr", "energy": "kcal/mol", "forces": "hartree/Bohr", "stress": "GPa"}
_ATOMIC = re.compile(r"\ba\.u\b|\batomic([ _]units?)?")
_PER_MOLE = re.compile(r"(kcal|kj|calorie|joule)s?[\W_]*(per[\W_]*)?mole?")
_MULTIPLE = re.compile(r"\s*(\d[\d.]*(?:e[-+]?\d+)?)?(.*)", re.S)


@lru_cache(maxsize=1024)
def size_of(unit: str, kind: str) -> float | None:
    """None if it is no unit of that one of `KINDS`."""
    text = _ATOMIC.sub("au", normalize("NFKC", unit).lower())
    multiple, text = _MULTIPLE.findall(_PER_MOLE.sub(r"\1 ", text))[0]
    names = [name for name in re.findall(r"[^\W\d_]+", text) if name != "per"]
    powers = set(re.findall(r"\d+", text))
    size = _product(names, kind, is_cubed="3" in powers)
    return size * float(multiple or 1) if size and powers <= {"1", "3"} else None


def required_size(unit: str, kind: str) -> float:
    if (size := size_of(unit, kind)) is None:
        raise InputError(
            f"it states the unit {unit[:40]!r}, which is not a known unit of {kind}, such as "
            f"{_EXAMPLES[kind]}"
        )
    return size


@lru_cache(maxsize=1024)
def unit_in(key: str) -> str:
    """The unit that ends a name such as `energy_hartree` or `stress[GPa]`, if there is one."""
    for word in list(re.finditer(r"(?i)energy|forces?|stress|[^\W\d_]+", key))[1:]:
        if word[0] == "au" or _KNOWN.get(word[0].lower(), ["length"])[0] != "length":
            return key[word.start() :]
    return ""


def _product(names: list[str], kind: str, is_cubed: bool) -> float | None:
    """An energy and a length make a force or a stress, however the fraction is written."""
    if names == ["au"]:
        return float(units.Bohr if kind == "length" else derived(units.Hartree, units.Bohr, kind))
    match [_KNOWN.get("ha" if name == "au" else name) for name in names]:
        case [(found, size)] if found == kind and not is_cubed:
            return float(size)
        case [("energy", energy), ("length", length)]:
            fits = kind == ("stress" if is_cubed else "forces")
            return derived(energy, length, kind) if fits else None
    return None


def derived(energy: float, length: float, kind: str) -> float:
    return energy * length ** _LENGTH_POWERS[kind]
