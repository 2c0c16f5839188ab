"""One structure as plain arrays, for code that must run without ASE."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from forcebench.errors import InputError


class AtomsLike(Protocol):
    """What `ase.Atoms` and `Frame` have in common."""

    @property
    def numbers(self) -> ArrayLike: ...
    @property
    def positions(self) -> ArrayLike: ...
    @property
    def cell(self) -> ArrayLike: ...
    @property
    def pbc(self) -> ArrayLike: ...


@dataclass(frozen=True, eq=False)
class Frame:
    numbers: NDArray[np.int64]
    positions: NDArray[np.float64]
    cell: NDArray[np.float64]
    pbc: NDArray[np.bool_]

    @classmethod
    def from_atoms(cls, atoms: AtomsLike) -> "Frame":
        return cls(
            np.array(atoms.numbers, dtype=np.int64),
            np.array(atoms.positions, dtype=np.float64),
            np.array(atoms.cell, dtype=np.float64),
            np.array(atoms.pbc, dtype=np.bool_),
        )

    def require_sound(self) -> None:
        if not (np.isfinite(self.positions).all() and np.isfinite(self.cell).all()):
            raise InputError("the positions or the cell hold NaN or infinity")
        periodic = self.cell[self.pbc]
        if len(periodic) and np.linalg.svd(periodic, compute_uv=False).min() <= 1e-6:
            raise InputError(f"the periodic cell is singular: {self.cell.tolist()}")


Structures = AtomsLike | Sequence[AtomsLike]


def frames_of(structures: Structures) -> list[Frame]:
    several: Any = [structures] if hasattr(structures, "positions") else structures
    return [Frame.from_atoms(each) for each in several]
