"""A rattled solid solution of many elements, in a cell with no right angle."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from forcebench.core.frames import Frame
from forcebench.core.limits import require_few_atoms
from forcebench.core.settings import require_count
from forcebench.errors import InputError
from forcebench.systems.workload import Workload

_LATTICE = np.array([[2.5, 0.1, -0.2], [0.7, 2.4, 0.1], [-0.4, 0.6, 2.5]])  # Å; one site a cell
_RATTLE = 0.25  # Å, at most, along each axis
_COMMON = [8, 14, 3, 26, 13, 22, 12, 28]  # O Si Li Fe Al Ti Mg Ni
_ELEMENTS = _COMMON + [number for number in range(1, 95) if number not in _COMMON]


def crystal(
    atoms: int = 96,
    elements: int = 8,
    structures: int = 1,
    repeat: Sequence[int] = (1, 1, 1),
    *,
    seed: int = 0,
) -> Workload:
    """`structures` different cells of `atoms` atoms each, with every element in each."""
    require_count("system.atoms", atoms)
    require_count("system.elements", elements)
    require_count("system.structures", structures)
    require_few_atoms(atoms * structures, "the system")
    if elements > (most := min(atoms, len(_ELEMENTS))):
        raise InputError(f"system.elements is at most {most} for {atoms} atoms, not {elements}")
    rng = np.random.default_rng(seed)
    return Workload.from_atoms([_cell(atoms, elements, rng) for _ in range(structures)], repeat)


def _cell(atoms: int, elements: int, rng: np.random.Generator) -> Frame:
    first = round(atoms ** (1 / 3))
    second = round((atoms / first) ** (1 / 2))
    counts = np.array([first, second, ceil(atoms / (first * second))])
    sites = np.indices(counts.tolist()).reshape(3, -1).T
    sites = sites[np.sort(rng.choice(len(sites), atoms, replace=False))]  # the rest are vacancies
    return Frame(
        rng.permutation(np.resize(_ELEMENTS[:elements], atoms)),
        (sites @ _LATTICE + rng.uniform(-_RATTLE, _RATTLE, (atoms, 3))).round(6),
        _LATTICE * counts[:, None],
        np.ones(3, dtype=np.bool_),
    )
