"""One structure as plain arrays, for code that must run without ASE."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from forcebench.errors import InputError

_NEAR = 16.0  # Å; below this, float32 holds a coordinate to 5e-7 Å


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

    def cells_away(self) -> NDArray[np.float64]:
        """By how many whole cells each atom lies outside; all zero while none is far outside."""
        periodic, farthest = self.cell[self.pbc], np.abs(self.positions).max(initial=0)
        cells = np.zeros_like(self.positions)
        if len(periodic) and farthest > max(_NEAR, 2 * np.abs(periodic).sum(0).max()):
            self.require_sound()
            cells[:, self.pbc] = np.floor(self.positions @ np.linalg.pinv(periodic))
        return cells

    def shifted(self, cells: NDArray[np.float64]) -> "Frame":
        return replace(self, positions=self.positions + cells @ self.cell) if cells.any() else self

    def with_at_most(self, counts: Mapping[int, int]) -> "Frame":
        """Only the first so many atoms of each of these atomic numbers."""
        kept = np.ones(len(self.numbers), dtype=bool)
        for number, count in counts.items():
            kept[np.flatnonzero(self.numbers == number)[count:]] = False
        return replace(self, numbers=self.numbers[kept], positions=self.positions[kept])


Structures = AtomsLike | Sequence[AtomsLike]


def listed(structures: Structures) -> list[AtomsLike]:
    several: Any = [structures] if hasattr(structures, "positions") else structures
    return list(several)


def frames_of(structures: Structures) -> list[Frame]:
    return [Frame.from_atoms(each) for each in listed(structures)]


def supercell(frame: Frame, repeat: Sequence[int]) -> Frame:
    """Whole copies of the frame, one after another, starting with the frame itself."""
    offsets = np.indices(repeat).reshape(3, -1).T @ frame.cell
    return Frame(
        np.tile(frame.numbers, len(offsets)),
        (offsets[:, None] + frame.positions).reshape(-1, 3),
        frame.cell * np.array(repeat)[:, None],
        frame.pbc,
    )
