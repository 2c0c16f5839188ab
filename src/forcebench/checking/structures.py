"""Small structures that are hard on a potential, sized by its cutoff."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from forcebench.core.frames import Frame

_SKEWED = np.array([[1.0, 0.08, -0.1], [0.3, 1.05, 0.06], [-0.17, 0.24, 1.1]])
_CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T
# Exact in float32, so that both dtypes see the same structure.
_GRID = 2.0**-16


class ProbeStructures:
    def __init__(
        self, cutoff: float, elements: Sequence[int], given: list[Frame], seed: int
    ) -> None:
        self.cutoff, self.elements, self.given, self.seed = cutoff, elements, given, seed
        self._bond = min(1.2, 0.45 * cutoff)

    def for_derivatives(self) -> dict[str, list[Frame]]:
        """The first sets the scale of each quantity."""
        bond = self._bond
        axes = bond * np.array([[0, 0, 0], [1, 0, 0], [0, 1.1, 0], [0, 0, 1.2], [0, 0, -0.9]])
        molecule = self.molecule()
        apart = [*molecule.positions, molecule.positions.max(0) + self.cutoff]
        probes = {
            "skewed cell": [self.crystal()],
            "batch of molecules": [molecule, self.molecule(3, variant=1)],
            "bonds along the axes": [self._in_vacuum(axes)],
            "atom without neighbours": [self._in_vacuum(apart)],
            "lone atom": [self._in_vacuum([[0, 0, 0]])],
        }
        return probes | ({"given structures": self.given} if self.given else {})

    def crystal(self, atoms: int = 7, variant: int = 0, spacing: float | None = None) -> Frame:
        """Variants have other positions and a turned cell, whose vectors keep their lengths."""
        rng = np.random.default_rng([self.seed, variant])
        lattice = _SKEWED * (spacing or min(2.0, 0.6 * self.cutoff))
        if variant:
            lattice = lattice @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
        sites = _CORNERS[:atoms] + rng.uniform(0.1, 0.4, (atoms, 3))
        return self._frame(sites @ lattice, 2 * lattice, periodic=True)

    def crowded(self) -> Frame:
        """Up to 140 neighbours an atom, to overflow a list of fixed length."""
        return self.crystal(8, spacing=max(0.9, self.cutoff / 3.3))

    def molecule(self, atoms: int = 5, variant: int = 0) -> Frame:
        rng = np.random.default_rng([self.seed, variant, atoms])
        return self._in_vacuum(self._bond * (_CORNERS[:atoms] + rng.uniform(0, 0.25, (atoms, 3))))

    def at_cutoff(self, offset: float) -> Frame:
        """Two dimers, whose inner atoms are `offset` further apart than the cutoff."""
        axis = np.array([2.0, 3.0, 6.0]) / 7
        near, far = self._bond * np.array([[0.3, -0.4, -0.8], [0.7, -0.2, 0.7]])
        inner = (self.cutoff + offset) * axis
        positions = np.array([0 * axis, inner, near, inner + far])
        return replace(self._in_vacuum(positions), positions=positions + self.cutoff)

    def _in_vacuum(self, positions: ArrayLike) -> Frame:
        """With a cell all the same, for models that invert it."""
        box = np.eye(3) * (4 * self.cutoff + 6 * self._bond)
        return self._frame(np.array(positions) + self.cutoff, box, periodic=False)

    def _frame(self, positions: ArrayLike, cell: ArrayLike, periodic: bool) -> Frame:
        positions, cell = (np.round(np.array(x) / _GRID) * _GRID for x in (positions, cell))
        numbers = np.resize(np.array(self.elements, dtype=np.int64), len(positions))
        return Frame(numbers, positions, cell, np.full(3, periodic))


def unwrapped(frame: Frame) -> Frame:
    """The same crystal, with its atoms whole cells away from home."""
    cells = np.random.default_rng(0).integers(-2, 3, frame.positions.shape)
    return replace(frame, positions=frame.positions + cells @ frame.cell)


def reversed_order(frame: Frame) -> Frame:
    return replace(frame, numbers=frame.numbers[::-1], positions=frame.positions[::-1])
