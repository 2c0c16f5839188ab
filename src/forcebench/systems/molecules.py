"""A batch of small organic molecules of unequal sizes, from ASE's copy of the G2 set."""

from collections.abc import Sequence

import numpy as np
from ase.collections import g2

from forcebench.core.limits import require_few_atoms
from forcebench.core.settings import require_count
from forcebench.systems.workload import Workload

_ELEMENTS = {"H", "C", "N", "O", "F", "S", "Cl"}
_RATTLE = 0.05  # Å


def molecules(
    structures: int = 32, repeat: Sequence[int] = (1, 1, 1), *, seed: int = 0
) -> Workload:
    """No molecule is drawn twice until all have been, and each draw is rattled afresh."""
    require_count("system.structures", structures)
    require_few_atoms(4 * structures, "even with the smallest molecules, the system")
    rng = np.random.default_rng(seed)
    known = [g2[name] for name in sorted(g2.names)]
    organic = [
        atoms
        for atoms in known
        if len(atoms) >= 4 and "C" in atoms.symbols and set(atoms.symbols) <= _ELEMENTS
    ]
    drawn = [organic[i].copy() for i in np.resize(rng.permutation(len(organic)), structures)]
    for atoms in drawn:
        atoms.positions += rng.normal(scale=_RATTLE, size=(len(atoms), 3)).round(6)
    return Workload.from_atoms(drawn, repeat)
