"""The real-space sum and its derivatives in one pass: an atom against a cluster of eight."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev, chebyshev
from numpy.polynomial.polynomial import polyder
from torch import Tensor

from forcebench.core.frames import Frame
from forcebench.core.neighbours import Floats, Indices, pair_list, stable_argsort
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula, Program

LANES = 8
_SYMMETRIC = [[0, 1, 2], [1, 3, 4], [2, 4, 5]]


class ClusterPairs:
    """Lists the pairs within `reach`, and counts those within `cutoff`."""

    def __init__(
        self, frame: Frame, charges: Tensor, reach: float, cutoff: float, smearing: float
    ) -> None:
        self._program = _program(cutoff, smearing, torch.finfo(charges.dtype).eps)
        fractions = frame.positions @ np.linalg.inv(frame.cell)
        homes = np.floor(fractions)
        order = _in_columns(fractions - homes, frame.cell)
        self._places = np.argsort(order)
        # The last cluster is filled up with atoms that no pair names.
        self._order = np.resize(order, -(-len(order) // LANES) * LANES)
        self._homes = homes[self._order]
        self._atoms = charges[self._order, None].repeat(1, 4)

        inside = replace(frame, positions=frame.shifted(-homes).positions[order])
        *ends, shifts = pair_list(inside, reach)
        first, second = np.minimum(*ends), np.maximum(*ends)
        most = int(np.abs(shifts).max(initial=0))
        self._images = np.indices([2 * most + 1] * 3).reshape(3, -1).T - most
        images = shifts @ (2 * most + 1) ** np.arange(2, -1, -1)
        images = np.where(ends[0] == first, images, -images) + len(self._images) // 2
        sizes = len(order), len(self._order) // LANES, len(self._images)
        keys = np.ravel_multi_index((first, second // LANES, images), sizes)
        by_key = stable_argsort(keys)
        is_new = np.diff(keys[by_key], prepend=-1) > 0
        self._items = [
            torch.from_numpy(x[by_key[is_new]]) for x in (first, second // LANES, images)
        ]
        self._is_listed = charges.new_zeros(int(is_new.sum()), 1, LANES)
        self._is_listed.numpy()[is_new.cumsum() - 1, 0, second[by_key] % LANES] = 1

    def __call__(self, positions: Floats, cell: Floats) -> tuple[float, Floats, Floats]:
        """The energy, and its derivatives in the positions and the strain."""
        atoms = self._atoms.clone()
        atoms.numpy()[:, :3] = positions.take(self._order, 0) - self._homes @ cell
        clusters = atoms.view(-1, LANES, 4).mT
        inputs = [atoms, clusters, atoms.new_tensor(self._images @ cell), self._is_listed]
        rows = [len(atoms), len(clusters), len(clusters)]
        of_atoms, of_clusters, sums = run(self._program, inputs, self._items, rows)
        gradients = (of_atoms + of_clusters.mT.flatten(0, 1)).numpy().take(self._places, 0)
        totals = sums.sum((0, 2), dtype=torch.float64).numpy()
        return float(totals[-1]), gradients, totals[_SYMMETRIC]


def _in_columns(fractions: Floats, cell: Floats) -> Indices:
    """An order in which eight atoms in a row fill about a cube."""
    side = (LANES * abs(np.linalg.det(cell)) / len(fractions)) ** (1 / 3)
    counts = np.ceil(1 / (side * np.linalg.norm(np.linalg.inv(cell), axis=0)))
    x, y, _ = np.floor(fractions * counts).T
    return np.argsort(x * counts[1] + y + fractions[:, 2] / 2)


def _evaluated(powers: Iterable[float], t: Any) -> Any:
    """In pairs of terms, whose chains of steps are short and overlap (Estrin's scheme)."""
    terms = list(map(float, powers))
    while len(terms) > 1:
        pairs = zip_longest(terms[::2], terms[1::2], fillvalue=0.0)
        terms, t = [t * odd + even for even, odd in pairs], t * t
    return terms[0]


@cache
def _program(cutoff: float, smearing: float, eps: float) -> Program:
    """erf(alpha r) / r is a smooth function of r², and so a short polynomial."""
    alpha = 1 / (math.sqrt(2) * smearing)
    limit = min(cutoff**2, -math.log(eps) / alpha**2)  # beyond it, a pair is below rounding

    def smooth_part(t: Floats) -> Floats:
        distances = np.sqrt((t + 1) / 2 * limit)
        return np.vectorize(math.erf)(alpha * distances) / distances

    series = Chebyshev.interpolate(smooth_part, 64).coef
    count = 1 + np.argmax(np.abs(series) < max(eps / 16, 8 * np.finfo(float).eps) * series[0])
    powers = chebyshev.cheb2poly(series[:count])

    formula = Formula()
    atom, cluster, image = formula.index(), formula.index(), formula.index()
    own, others = formula.input(4, channelled=False)[atom], formula.input(4)[cluster]
    vector = others[:3] - (own[:3] - formula.input(3, channelled=False)[image])
    is_listed, square = formula.input(1)[OWN_ROW][0], vector @ vector
    counts = is_listed * (limit - square).step()
    square = counts * square + (1 - counts) * limit  # an atom itself may be among the lanes
    t, inverse = square * (2 / limit) - 1, square.sqrt().reciprocal()
    product = counts * own[3] * others[3]
    slope = -product * (inverse * inverse * inverse + _evaluated(polyder(powers) * 4 / limit, t))
    gradient = vector * slope
    formula.add(formula.output(3, channelled=False), atom, -gradient)
    formula.add(formula.output(3), cluster, gradient)
    virial = np.outer(gradient, vector)[np.triu_indices(3)]
    formula.add(formula.output(7), cluster, [*virial, product * (inverse - _evaluated(powers, t))])
    return formula.program("ClusterPairs")
