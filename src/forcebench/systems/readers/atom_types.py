"""Atomic numbers for a simulation's numbered types, from their labels and masses."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from forcebench.errors import InputError
from forcebench.systems.readers.elements import atomic_number, of_type
from forcebench.systems.readers.source import TypeMap


class AtomType(NamedTuple):
    number: int
    label: str = ""
    mass: float | None = None
    remark: str = ""

    def __str__(self) -> str:
        facts = zip(("label", "mass", "remark"), self[1:], strict=True)
        return " and ".join(f"the {name} {fact}" for name, fact in facts if fact)


def mapped(
    types: ArrayLike, type_map: TypeMap, first: int = 1, doubt: str = ""
) -> NDArray[np.int64]:
    """Atomic numbers for types that are counted from `first`. `doubt` is why we must ask."""
    present, places = np.unique(np.asarray(types, dtype=np.int64), return_inverse=True)
    if not type_map:
        raise InputError(
            f"it numbers its atom types ({', '.join(map(str, present))}) and "
            f"{doubt or 'names no elements'}: give them in order from type {first}, as "
            "system.type_map=[O,H], or by number, as 'system.type_map={1:H,8:O}'"
        )
    pairs = type_map.items() if isinstance(type_map, Mapping) else enumerate(type_map, first)
    named = {str(kind): symbol for kind, symbol in pairs}
    if unnamed := [str(kind) for kind in present if str(kind) not in named]:
        raise InputError(f"system.type_map names no element for type {', '.join(unnamed)}")
    return np.array([atomic_number(named[str(kind)]) for kind in present])[places]


def numbers_of_types(
    types: Sequence[AtomType], type_map: TypeMap, first: int = 1
) -> NDArray[np.int64]:
    """`types` has an entry for each atom. `type_map` comes before what the file says."""
    numbers, distinct = [one.number for one in types], list(dict.fromkeys(types))
    # Reduced units and minimisations set every mass to one.
    has_weights = any(one.mass != 1 for one in distinct)
    symbols: dict[int, str] = {}
    for one in distinct:
        symbol = of_type(one.label, one.mass if has_weights else None, one.remark)
        if symbol is None or symbols.setdefault(one.number, symbol) != symbol:
            doubt = f"type {one.number}, with {one}, leaves its element open" if str(one) else ""
            return mapped(numbers, type_map, first, doubt)
    return mapped(numbers, type_map or symbols, first)
