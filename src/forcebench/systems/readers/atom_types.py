"""Atomic numbers for a simulation's numbered types, from their labels and masses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forcebench.systems.readers.elements import of_type
from forcebench.systems.readers.source import Source


class AtomType(NamedTuple):
    number: int
    label: str = ""
    mass: float | None = None
    remark: str = ""

    def __str__(self) -> str:
        facts = zip(("label", "mass", "remark"), self[1:], strict=True)
        return " and ".join(f"the {name} {fact}" for name, fact in facts if fact)


def numbers_of_types(
    source: Source, types: Sequence[AtomType], first: int = 1
) -> NDArray[np.int64]:
    """`types` has an entry for each atom. `system.type_map` comes before what the file says."""
    numbers, distinct = [one.number for one in types], list(dict.fromkeys(types))
    if source.type_map:
        return source.numbers(numbers, first)
    # Reduced units and minimisations set every mass to one.
    has_weights = any(one.mass != 1 for one in distinct)
    symbols: dict[int, str] = {}
    for one in distinct:
        symbol = of_type(one.label, one.mass if has_weights else None, one.remark)
        if symbol is None or symbols.setdefault(one.number, symbol) != symbol:
            doubt = f"type {one.number}, with {one}, leaves its element open" if str(one) else ""
            return replace(source, type_map=None).numbers(numbers, first, doubt)
    return replace(source, type_map=symbols).numbers(numbers, first)
