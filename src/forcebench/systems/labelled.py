"""Structures with energies and forces from effective medium theory, which a model can learn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.collections import g2

from forcebench.core.limits import require_few_atoms
from forcebench.core.settings import require_count
from forcebench.errors import InputError
from forcebench.systems.water import water
from forcebench.systems.workload import Workload

_METALS = [28, 29, 79]


def alloys(
    structures: int = 36,
    cells: Sequence[Sequence[int]] = ((1, 2, 2), (1, 2, 3), (2, 2, 2)),
    repeat: Sequence[int] = (1, 1, 1),
    *,
    seed: int = 0,
) -> Workload:
    """Rattled fcc copper, nickel and gold. `cells` are repeats of four atoms, used in turn."""
    require_count("system.structures", structures)
    if any(len(cell) != 3 for cell in cells):
        raise InputError(f"each of system.cells must be three counts, unlike in {cells}")
    require_few_atoms(structures * 4 * int(np.prod(cells, axis=1).max()), "the system")
    rng, frames = np.random.default_rng(seed), []
    for index in range(structures):
        atoms = bulk("Cu", a=rng.uniform(3.65, 3.8), cubic=True) * cells[index % len(cells)]
        atoms.numbers = rng.choice(_METALS, len(atoms))
        atoms.rattle(0.1, rng=rng)
        frames.append(atoms)
    return _labelled(frames, repeat)


def conformers(
    structures: int = 200,
    molecule: str = "trans-butane",
    repeat: Sequence[int] = (1, 1, 1),
    *,
    seed: int = 0,
) -> Workload:
    require_count("system.structures", structures)
    if molecule not in g2.names or not set(g2[molecule].symbols) <= set("HCNO"):
        raise InputError(f"system.molecule must be of ASE's G2 set and of HCNO, unlike {molecule}")
    require_few_atoms(structures * len(g2[molecule]), "the system")
    rng, frames = np.random.default_rng(seed), [g2[molecule].copy() for _ in range(structures)]
    for atoms in frames:
        atoms.rattle(0.05, rng=rng)
    return _labelled(frames, repeat)


def labelled_water(
    atoms: int = 192, structures: int = 8, repeat: Sequence[int] = (1, 1, 1), *, seed: int = 0
) -> Workload:
    return _labelled(water(atoms, structures, seed=seed).to_atoms(), repeat)


def _labelled(frames: list[Atoms], repeat: Sequence[int]) -> Workload:
    workload = Workload.from_atoms(frames, repeat)
    for atoms in frames:
        atoms.calc = EMT()
    is_periodic = all(atoms.pbc.all() for atoms in frames)
    return replace(
        workload,
        energies=np.array([atoms.get_potential_energy() for atoms in frames]),
        forces=np.concatenate([atoms.get_forces() for atoms in frames]),
        stresses=np.array([x.get_stress(voigt=False) for x in frames]) if is_periodic else None,
        label_keys=dict.fromkeys(["energy", "forces", *["stress"] * is_periodic], "EMT"),
    )
