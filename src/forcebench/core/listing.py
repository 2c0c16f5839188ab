"""What a neighbour list was made for, and whether it still serves after the atoms have moved.

All is compared by value, since a write through NumPy or `.data` leaves no other trace.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from forcebench.core.device_neighbours import lists_on
from forcebench.core.frames import Frame
from forcebench.errors import InputError

_SMALL = 2**14  # bytes
_PLAIN = (int, float, str, np.generic)
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


class Geometry(NamedTuple):
    """A batch's atoms and cells, on the host."""

    numbers: NDArray[np.int64]
    structure: NDArray[np.int64]
    positions: NDArray[np.float64]
    cell: NDArray[np.float64]
    pbc: NDArray[np.bool_]

    @classmethod
    def of(cls, frames: Sequence[Frame]) -> "Geometry":
        return cls(
            np.concatenate([frame.numbers for frame in frames]),
            np.repeat(np.arange(len(frames)), [len(frame.numbers) for frame in frames]),
            np.concatenate([frame.positions for frame in frames]),
            np.stack([frame.cell for frame in frames]),
            np.stack([frame.pbc for frame in frames]),
        )

    def frames(self) -> list[Frame]:
        if self.positions.shape != (*self.structure.shape, 3):
            raise InputError(
                f"the positions must have shape {(*self.structure.shape, 3)}, "
                f"not {self.positions.shape}"
            )
        if (np.diff(self.structure) < 0).any():
            raise InputError("a neighbour search needs each structure's atoms together, in order")
        ends = np.searchsorted(self.structure, np.arange(1, len(self.cell)))
        parts = np.split(self.numbers, ends), np.split(self.positions, ends), self.cell, self.pbc
        return [Frame(*each) for each in zip(*parts, strict=True)]

    def rounded(self, dtype: torch.dtype) -> "Geometry":
        positions, cell = (
            torch.from_numpy(x).to(dtype).double().numpy() for x in (self.positions, self.cell)
        )
        return self._replace(positions=positions, cell=cell)


@dataclass(frozen=True, eq=False)
class Listing:
    """At `geometry`, `edges` holds every pair within `reach`. Its reader's cutoff is `needed`."""

    edges: Tensor
    shifts: Tensor
    geometry: Geometry
    reach: float
    needed: float
    copies: tuple[Tensor, ...] = ()  # of `edges` and `shifts`, while a topology rests on them
    settings: dict[nn.Module, object] = field(default_factory=dict)  # of those topologies' modules

    @classmethod
    def given(cls, edges: Tensor, shifts: Tensor, fields: Sequence[Tensor]) -> "Listing":
        """The user's own list, which holds wherever the atoms go. Only its topologies follow."""
        return cls(edges, shifts, Geometry(*(_array(x).copy() for x in fields)), math.inf, 0.0)

    def look(self, fields: Sequence[Tensor]) -> tuple[Geometry, bool]:
        """Today's geometry, and whether the list equals its `copies`, in one wait for a GPU."""
        lists = list(zip((self.edges, self.shifts), self.copies, strict=False))
        if fields[0].is_cpu:
            arrays = list(map(_array, fields))
            is_equal = all(_same(_array(x), _array(then)) for x, then in lists)
        else:
            arrays, is_equal = _in_one_transfer(fields, lists)
        kinds: Any = zip(arrays, self.geometry, strict=True)
        now = Geometry(*(np.array(x, like.dtype) for x, like in kinds))
        return self.geometry if all(map(_same, now, self.geometry)) else now, is_equal

    def covers(self, now: Geometry, cutoff: float) -> bool:
        """Whether no pair can have come within `cutoff` unlisted, but for rounding."""
        if (reach := self.reach_at(now)) >= cutoff:
            return True
        size = cutoff + float(np.abs(self.geometry.positions).max())
        return reach >= cutoff - 4 * torch.finfo(self.shifts.dtype).eps * size

    def keeps_topology(self, now: Geometry) -> bool:
        """On a list that `covers`, a topology may rest on all but the positions."""
        then = self.geometry
        is_alike = now is then or (
            self._has_atoms_of(now)
            and _same(now.numbers, then.numbers)
            and _same(now.cell, then.cell)
        )
        return is_alike and all(settings_of(x) == kept for x, kept in self.settings.items())

    def at(self, now: Geometry) -> "Listing":
        return replace(self, geometry=now, reach=self.reach_at(now), copies=(), settings={})

    def searched(self, now: Geometry, reach: float, like: Tensor, keep: bool) -> "Listing":
        """A new list. With `keep`, this one stays if it lacks no pair that its reader needs."""
        with torch.inference_mode(False):  # the list outlives the caller's mode
            edges, shifts = lists_on(now.frames(), reach, like.device)
            new = Listing(edges, shifts.to(like.dtype), now, reach, self.needed)
        if keep and self._has_atoms_of(now) and self._needed_at(now) == new._needed_at(now):
            return Listing(self.edges, self.shifts, now, self.needed, self.needed)
        return new

    def reach_at(self, now: Geometry) -> float:
        """A strain shortens a pair by at most its norm, and each end's own move by its length."""
        then, reach = self.geometry, self.reach
        if reach == math.inf or now is then:
            return reach
        if not (self._has_atoms_of(now) and np.isfinite(now.cell).all()):
            return 0.0
        moves = now.positions - then.positions
        if not _same(now.cell, then.cell):
            periodic = then.pbc[:, :, None]
            strain = np.linalg.pinv(then.cell * periodic) @ ((now.cell - then.cell) * periodic)
            moves -= np.einsum("ni,nij->nj", then.positions, strain[then.structure])
            reach *= 1 - np.linalg.norm(strain, 2, axis=(1, 2)).max()
        if not moves.any():
            return float(reach)
        # Moving all atoms alike changes no distance.
        return float(reach - 2 * min(_longest(moves), _longest(moves - moves.mean(0))))

    def _has_atoms_of(self, now: Geometry) -> bool:
        then = self.geometry
        return (
            (now.positions.shape, now.cell.shape) == (then.positions.shape, then.cell.shape)
            and _same(now.structure, then.structure)
            and _same(now.pbc, then.pbc)
        )

    def _needed_at(self, now: Geometry) -> int:
        """How many of the edges are shorter than the reader's cutoff."""
        receiver, sender = self.edges.numpy(force=True)
        offsets = np.einsum("ni,nij->nj", _array(self.shifts), now.cell[now.structure[receiver]])
        vectors = now.positions[sender] + offsets - now.positions[receiver]
        return int((np.linalg.norm(vectors, axis=1) < self.needed).sum())


def settings_of(module: nn.Module) -> object:
    """Its plain attributes, such as the spacing of a mesh, on which a topology may rest."""
    own = [x for name, x in vars(module).items() if name not in _OF_EVERY_MODULE]
    values = (x if type(x) in (list, tuple) else [x] for x in own)
    return [each for x in values for each in x if isinstance(each, _PLAIN)]


@torch.no_grad()
def _in_one_transfer(
    fields: Sequence[Tensor], pairs: Sequence[tuple[Tensor, Tensor]]
) -> tuple[list[NDArray[Any]], bool]:
    """The values of `fields`, and whether each of the `pairs` is equal."""
    parts = [*fields, *((x != then).any() for x, then in pairs)]
    joined = torch.cat([x.flatten().double() for x in parts]).cpu().numpy()
    *arrays, differ = np.split(joined, np.cumsum([x.numel() for x in fields]))
    return [flat.reshape(x.shape) for flat, x in zip(arrays, fields, strict=True)], not differ.any()


def _array(x: Tensor) -> NDArray[Any]:
    return (x.double() if x.dtype is torch.bfloat16 else x).numpy(force=True)


def _same(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """On small arrays, bytes compare several times faster than `array_equal` starts."""
    if first.nbytes > _SMALL:
        return np.array_equal(first, second)
    return first.shape == second.shape and first.tobytes() == second.tobytes()


def _longest(vectors: NDArray[np.float64]) -> float:
    return float(np.einsum("ij,ij->i", vectors, vectors).max()) ** 0.5
