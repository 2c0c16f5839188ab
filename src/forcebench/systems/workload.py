"""A cell's structures as plain arrays, which pass from the runner to the worker in one file."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from forcebench.core import limits
from forcebench.core.frames import AtomsLike, Frame, supercell
from forcebench.core.settings import require_count
from forcebench.errors import InputError

if TYPE_CHECKING:
    from ase import Atoms

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Workload:
    """The `base` structures, each repeated into a supercell. Labels belong to the base."""

    base: tuple[Frame, ...]
    masses: Floats  # by atomic number, in daltons; a worker may have no ASE to look them up in
    repeat: tuple[int, ...] = (1, 1, 1)
    energies: Floats | None = None
    forces: Floats | None = None
    places: tuple[str, ...] = ()  # where in a file each of `base` stands, for messages
    # In eV/Å³, (structures, 3, 3). No task fits to them, so they are no part of `hash`.
    stresses: Floats | None = None
    label_keys: Mapping[str, str] = field(default_factory=dict)  # each label's name in its file

    @classmethod
    def from_atoms(
        cls, structures: Sequence[AtomsLike], repeat: Sequence[int] = (1, 1, 1)
    ) -> "Workload":
        from ase.data import atomic_masses

        if not isinstance(repeat, Sequence) or len(repeat) != 3:
            raise InputError(f"system.repeat must be three numbers such as [2,2,2], not {repeat!r}")
        base = tuple(Frame.from_atoms(atoms) for atoms in structures)
        for axis, count in enumerate(repeat):
            require_count("each of system.repeat", count)
            if count > 1 and not all(frame.pbc[axis] for frame in base):
                raise InputError(
                    f"system.repeat={list(repeat)} needs structures that are periodic "
                    f"along cell vector {axis + 1}"
                )
        atoms = prod(repeat) * sum(len(frame.numbers) for frame in base)
        limits.require_few_atoms(atoms, f"with system.repeat={list(repeat)}, the system")
        return cls(base, np.array(atomic_masses), tuple(repeat))

    @property
    def name(self) -> str:
        return self.places[0].rpartition(", ")[0] if self.places else "the system"

    @property
    def copies(self) -> int:
        return prod(self.repeat)

    @property
    def atoms(self) -> int:
        return self.copies * sum(len(frame.numbers) for frame in self.base)

    @property
    def elements(self) -> list[int]:
        return np.unique(np.concatenate([frame.numbers for frame in self.base])).tolist()

    @property
    def hash(self) -> str:
        digest = hashlib.sha256()
        for name, array in self._arrays().items():
            digest.update(name.encode() + array.tobytes())
        return digest.hexdigest()[:16]

    @property
    def frames(self) -> list[Frame]:
        """The structures at full size."""
        return [supercell(frame, self.repeat) for frame in self.base]

    @cached_property
    def origin(self) -> NDArray[np.int64]:
        """For each atom of `frames`, the atom of `base` that it is a copy of."""
        atoms = self.by_structure(np.arange(self.atoms // self.copies))
        return np.concatenate([np.tile(indices, self.copies) for indices in atoms])

    def place(self, index: int) -> str:
        return self.places[index] if self.places else f"structure {index}"

    def require_elements(self, known: Collection[int]) -> None:
        for index, frame in enumerate(self.base):
            if (lacking := ~np.isin(frame.numbers, list(known))).any():
                raise InputError(
                    f"{self.place(index)}: atom {lacking.argmax()} has the atomic number "
                    f"{frame.numbers[lacking.argmax()]}, but the model knows only {list(known)}"
                )

    def by_structure(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Split one value per atom of `base`."""
        return np.split(values, np.cumsum([len(frame.numbers) for frame in self.base])[:-1])

    def with_base(self, base: Sequence[Frame]) -> "Workload":
        """Other structures, which the labels no longer describe."""
        return Workload(tuple(base), self.masses, self.repeat)

    def chosen(self, indices: Iterable[int]) -> "Workload":
        """These of the base structures, with their energies and forces."""
        indices = list(indices)
        some = self.with_base([self.base[index] for index in indices])
        if self.energies is None or self.forces is None:
            return some
        forces = self.by_structure(self.forces)
        picked = np.concatenate([forces[index] for index in indices])
        return replace(some, energies=self.energies[indices], forces=picked)

    def require_labels(self, use: str) -> None:
        if self.energies is None or self.forces is None:
            raise InputError(
                f"{use} needs energies and forces, which {self.name} lacks: take a file that has "
                "them, or system=alloys"
            )

    def to_atoms(self) -> list["Atoms"]:
        """At full size, with the labels under the keys that mace-torch reads."""
        from ase import Atoms
        from ase.stress import full_3x3_to_voigt_6_stress

        whole = self.expanded()
        frames = [Atoms(x.numbers, x.positions, cell=x.cell, pbc=x.pbc) for x in whole.base]
        if whole.energies is not None and whole.forces is not None:
            labels = zip(frames, whole.energies, whole.by_structure(whole.forces), strict=True)
            for atoms, energy, forces in labels:
                atoms.info["REF_energy"], atoms.arrays["REF_forces"] = energy, forces
        if self.stresses is not None:
            for atoms, stress in zip(frames, self.stresses, strict=True):
                atoms.info["REF_stress"] = full_3x3_to_voigt_6_stress(stress)
        return frames

    def expanded(self) -> "Workload":
        """The same structures and labels, with no memory of a smaller base."""
        whole = Workload(tuple(self.frames), self.masses)
        if self.energies is None or self.forces is None:
            return whole
        return replace(whole, energies=self.energies * self.copies, forces=self.forces[self.origin])

    def save(self, path: str | Path) -> None:
        arrays = self._arrays() | ({} if self.stresses is None else {"stresses": self.stresses})
        names = np.array(json.dumps([self.places, dict(self.label_keys)]).encode())
        with Path(path).open("wb") as file:
            np.savez(file, allow_pickle=False, names=names, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> "Workload":
        with np.load(path) as saved:
            ends = np.cumsum(saved["sizes"])[:-1]
            numbers, positions = (np.split(saved[name], ends) for name in ("numbers", "positions"))
            base = tuple(map(Frame, numbers, positions, saved["cell"], saved["pbc"]))
            repeat = tuple(saved["repeat"].tolist())
            labels = saved.get("energies"), saved.get("forces")
            places, keys = json.loads(saved["names"].item())
            stresses = saved.get("stresses")
            return cls(base, saved["masses"], repeat, *labels, tuple(places), stresses, keys)

    def _arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {
            "sizes": np.array([len(frame.numbers) for frame in self.base]),
            "numbers": np.concatenate([frame.numbers for frame in self.base]),
            "positions": np.concatenate([frame.positions for frame in self.base]),
            "cell": np.stack([frame.cell for frame in self.base]),
            "pbc": np.stack([frame.pbc for frame in self.base]),
            "masses": self.masses,
            "repeat": np.array(self.repeat),
        }
        if self.energies is not None and self.forces is not None:
            arrays |= {"energies": self.energies, "forces": self.forces}
        return arrays


def described(label_keys: Mapping[str, str]) -> str:
    named = [f"{kind} from {key}" for kind, key in label_keys.items()]
    return f"labels: {', '.join(named)}" if named else "no labels"
