"""Small structures that are hard on a potential, sized by its cutoff."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from forcebench.core.frames import Frame, supercell

DEFAULT_ELEMENTS = (1, 8)  # water
PAIR_AXIS = np.array([2.0, 3.0, 6.0]) / 7

_RATTLE = 0.05  # Å
_SKEWED = np.array([[1.0, 0.08, -0.1], [0.3, 1.05, 0.06], [-0.17, 0.24, 1.1]])
_CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T
# Exact in float32, so that both dtypes see the same structure.
_GRID = 2.0**-16


class ProbeStructures:
    def __init__(self, cutoff: float, declared: list[int], given: list[Frame], seed: int) -> None:
        present = sorted({int(number) for frame in given for number in frame.numbers})
        self.elements = present or declared or list(DEFAULT_ELEMENTS)
        self.known_elements = [*self.elements, *declared]
        self.cutoff, self.given, self.seed = cutoff, given, seed
        self.bond = min(1.2, 0.45 * cutoff)
        self._spacing, self._least_spacing = min(2.0, 0.6 * cutoff), max(0.9, cutoff / 3.3)

    def for_derivatives(self, with_slab: bool) -> dict[str, list[Frame]]:
        """The first sets the scale of each quantity."""
        bond = self.bond
        axes = bond * np.array([[0, 0, 0], [1, 0, 0], [0, 1.1, 0], [0, 0, 1.2], [0, 0, -0.9]])
        molecule = self.molecule()
        apart = [*molecule.positions, molecule.positions.max(0) + self.cutoff]
        probes = {
            "skewed cell": [self.crystal()],
            "batch of molecules": [molecule, self.molecule(3, variant=1)],
            "bonds along the axes": [self._in_vacuum(axes)],
            "atom without neighbours": [self._in_vacuum(apart)],
            "lone atom": [self._in_vacuum([[0, 0, 0]])],
            "close pair": [self._close_pair()],
            "short left-handed cell": [self.short_cell()],
        }
        if with_slab:
            probes["slab"] = [replace(self.crystal(5), pbc=np.array([True, False, True]))]
        if len(self.elements) > (size := len(molecule.numbers)):
            rows = np.resize(self.elements, (-(-len(self.elements) // size), size))
            probes["every element"] = [replace(molecule, numbers=row) for row in rows]
        return probes | ({"given structures": self.given} if self.given else {})

    def crystal(self, atoms: int = 7, variant: int = 0, spacing: float | None = None) -> Frame:
        """Variants have other positions and a turned cell, whose vectors keep their lengths."""
        rng = np.random.default_rng([self.seed, variant])
        lattice = _SKEWED * (spacing or self._spacing)
        if variant:
            lattice = lattice @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
        sites = _CORNERS[:atoms] + rng.uniform(0.1, 0.4, (atoms, 3))
        return self._frame(sites @ lattice, 2 * lattice, periodic=True)

    def crowded(self) -> Frame:
        """Up to 140 neighbours an atom, to overflow a list of fixed length."""
        return self.crystal(8, spacing=self._least_spacing)

    def short_cell(self) -> Frame:
        """Each atom is a neighbour of its own images."""
        cell = _SKEWED[[1, 0, 2]] * min(3.0, 0.8 * self.cutoff)
        sites = np.random.default_rng(self.seed).uniform(0, 0.1, (2, 3)) + np.array([[0], [0.35]])
        return self._frame(sites @ cell, cell, periodic=True)

    def perfect(self) -> Frame:
        """Straight angles, equal distances, and vectors that sum to zero."""
        return self._on_grid(_CORNERS, 2, self._spacing)

    def tied(self) -> list[Frame]:
        """Without symmetry, yet on a grid so coarse that many neighbours are equally far."""
        rng = np.random.default_rng(self.seed)
        return [
            self._on_grid(rng.permutation(3 * _CORNERS + rng.integers(0, 2, (8, 3))), 6, side / 3)
            for side in (self._spacing, self._least_spacing)
        ]

    def sparse(self) -> Frame:
        """Molecules that only just see each other, so that many of them are cheap."""
        cell = _SKEWED * (self.bond + 0.75 * self.cutoff)
        return self._frame(self.molecule().positions - self.cutoff, cell, periodic=True)

    def large(self) -> Frame:
        return supercell(self.sparse(), (6, 6, 6))

    def molecule(self, atoms: int = 5, variant: int = 0) -> Frame:
        rng = np.random.default_rng([self.seed, variant, atoms])
        return self._in_vacuum(self.bond * (_CORNERS[:atoms] + rng.uniform(0, 0.25, (atoms, 3))))

    def at_cutoff(self, offset: float) -> Frame:
        """Two dimers, whose inner atoms are `offset` further apart than the cutoff."""
        near, far = self.bond * np.array([[0.3, -0.4, -0.8], [0.7, -0.2, 0.7]])
        inner = (self.cutoff + offset) * PAIR_AXIS
        positions = np.array([0 * PAIR_AXIS, inner, near, inner + far])
        return replace(self._in_vacuum(positions), positions=positions + self.cutoff)

    def _close_pair(self) -> Frame:
        """Where a core or a clamp takes over. It lacks every element but the last."""
        frame = self._in_vacuum(self.bond * np.array([[0, 0, 0], [0.2, 0.3, 0.4], [0.9, -0.5, 0]]))
        return replace(frame, numbers=np.full(3, self.elements[-1]))

    def _on_grid(self, sites: NDArray[np.int64], side: int, unit: float) -> Frame:
        unit = round(unit / _GRID) * _GRID
        return self._frame((sites + 0.3) * unit, np.eye(3) * side * unit, periodic=True)

    def _in_vacuum(self, positions: ArrayLike) -> Frame:
        """With a cell all the same, for models that invert it."""
        box = np.eye(3) * (4 * self.cutoff + 6 * self.bond)
        return self._frame(np.array(positions) + self.cutoff, box, periodic=False)

    def _frame(self, positions: ArrayLike, cell: ArrayLike, periodic: bool) -> Frame:
        positions, cell = (np.round(np.array(x) / _GRID) * _GRID for x in (positions, cell))
        numbers = np.resize(np.array(self.elements, dtype=np.int64), len(positions))
        return Frame(numbers, positions, cell, np.full(3, periodic))


def unwrapped(frame: Frame) -> Frame:
    """The same crystal, with its atoms whole cells away from home."""
    cells = np.random.default_rng(0).integers(-2, 3, frame.positions.shape)
    return replace(frame, positions=frame.positions + cells @ frame.cell)


def reordered(frame: Frame, order: NDArray[np.int64]) -> Frame:
    return replace(frame, numbers=frame.numbers[order], positions=frame.positions[order])


def rattled(frames: list[Frame], seed: int = 0) -> list[Frame]:
    rng = np.random.default_rng(seed)
    return [
        replace(each, positions=each.positions + rng.normal(0, _RATTLE, each.positions.shape))
        for each in frames
    ]
