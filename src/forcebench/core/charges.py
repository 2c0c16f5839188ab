"""The total charge and the spin multiplicity that a structure states in `atoms.info`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from forcebench.errors import InputError

Info = Mapping[str, Any]
# Which of the two each key gives. The last is deepmd-kit's.
_KEYS = {"charge": [0], "spin": [1], "charge_spin": [0, 1]}


def stated_by(atoms: object) -> Info:
    """Plain copies, unjudged: a model that does not read them takes anything there."""
    info = getattr(atoms, "info", {})
    found = {key: info[key] for key in _KEYS if info.get(key) is not None}
    return {key: np.asarray(value, dtype=object).ravel().tolist() for key, value in found.items()}


def charge_and_spin(info: Info, default: Sequence[float]) -> tuple[float, float]:
    found: dict[int, float] = {}
    for key, values in info.items():
        try:
            given = dict(zip(_KEYS[key], map(float, values), strict=True))
        except (TypeError, ValueError):
            wanted = "one number" if len(_KEYS[key]) == 1 else "two numbers"
            raise InputError(f"atoms.info[{key!r}] must be {wanted}, not {values}") from None
        if any(found.get(place, value) != value for place, value in given.items()):
            raise InputError(f"atoms.info states two different charges or spins: {dict(info)}")
        found |= given
    return found.get(0, default[0]), found.get(1, default[1])
