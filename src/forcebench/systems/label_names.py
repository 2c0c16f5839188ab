"""Which of a file's keys name a label, by the words in them."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from forcebench.systems.units import unit_in

WORDS = {
    "energy": {"energy", "energies", "etot", "epot", "toten"},
    "forces": {"force", "forces", "frc"},
    "stress": {"stress", "stresses", "virial", "virials"},
}
GRADIENT = {"gradient", "gradients", "grad"}
# What may stand beside the word "energy" in the name of a whole, reference energy.
_USUAL = {"ref", "reference", "dft", "qm", "target", "true", "tot", "total", "pot", "potential"}
_USUAL |= {"data"}  # of a database row that has an energy of its own too
_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?=(?i:energy|forces?|stress|virial)(?![a-z]))")


@lru_cache(maxsize=1024)
def words_of(key: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z0-9]+", _BETWEEN_WORDS.sub("_", key).lower()))


def is_gradient(key: str) -> bool:
    words = words_of(key)
    return bool(words & GRADIENT) and not words & {"neg", "negative", "minus", *WORDS["forces"]}


def candidates(kind: str, fitting: Mapping[str, Collection[str]]) -> list[str]:
    """`fitting` has the keys whose values have each kind's shape."""

    def qualifiers(kind: str, marks: set[str]) -> dict[str, frozenset[str]]:
        named = {key: words_of(key.removesuffix(unit_in(key))) for key in fitting[kind]}
        return {key: words - marks for key, words in named.items() if words & marks}

    found = qualifiers(kind, WORDS[kind])
    if kind == "forces":
        gradients = qualifiers(kind, GRADIENT).items()
        return list(found) or [key for key, words in gradients if words - {"energy"} <= _USUAL]
    if kind == "stress":
        return [key for key in found if "virial" not in key.lower()] or list(found)
    # pbe_energy is a label if there are pbe_forces, which fermi_energy never has.
    of_forces = qualifiers("forces", WORDS["forces"]).values()
    keys = [key for key, words in found.items() if words <= _USUAL or words in of_forces]
    keys = [key for key in keys if not unit_in(key)] or keys
    return keys or [key for key, words in found.items() if words == {"free"}]
