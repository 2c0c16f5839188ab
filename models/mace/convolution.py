"""MACE's gather, tensor product and sum over neighbours."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from forcebench.kernels.fusable import Fusable
from forcebench.kernels.lookup import Lookup
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula, part_of

from ..layers.constant import Constant, Constants
from ..layers.pairs import both_directions
from ..layers.potential import sum_rows
from .couplings import Couplings, components

# With more numbers in an atom's sums, those of a tile of pairs outgrow a core's cache.
_SUMS_IN_A_PART = 2048


class TensorConvolution(Fusable):
    """Each atom sums radial weight * (neighbour's features (x) harmonics), path by path.

    Features are (atoms, (in_l + 1)^2, channels), harmonics (pairs, (max_l + 1)^2) as the first atom
    receives them, and weights (pairs, paths, channels). The result holds, for each l, a tensor
    (atoms, 2 l + 1, paths to l * channels).
    """

    def __init__(self, in_l: int, max_l: int, couplings: Couplings | None = None) -> None:
        super().__init__()
        couplings = couplings or Couplings()
        # For each output l, the (feature l, harmonic l) that reach it with its natural parity.
        self.paths = [
            [
                (l1, l2)
                for l1 in range(in_l + 1)
                for l2 in range(max_l + 1)
                if abs(l1 - l2) <= l3 <= l1 + l2 and (l1 + l2 + l3) % 2 == 0
            ]
            for l3 in range(max_l + 1)
        ]
        self.path_counts = [len(paths) for paths in self.paths]
        self.in_size, size = (in_l + 1) ** 2, (max_l + 1) ** 2
        self.reversal = Constant([(-1) ** int(m**0.5) for m in range(size)])
        self.sum = sum_rows
        self.couplings = Constants()
        for l3, paths in enumerate(self.paths):
            coupling = np.zeros((size, 2 * l3 + 1, len(paths), self.in_size))
            for path, (l1, l2) in enumerate(paths):
                block = couplings.clebsch_gordan(l1, l2, l3).transpose(1, 2, 0)
                coupling[components(l2), :, path, components(l1)] = block
            self.couplings.append(Constant(coupling))

    def plain(
        self, x: Tensor, harmonics: Tensor, weights: Tensor, first: Tensor, second: Tensor
    ) -> list[Tensor]:
        receivers, senders = both_directions(first, second)
        sent = x.index_select(0, senders)
        harmonics = torch.cat([harmonics, harmonics * self.reversal.value])
        sums = []
        for coupling, weight in zip(
            self.couplings, weights.split(self.path_counts, 1), strict=True
        ):
            matrices = (harmonics @ coupling.value.flatten(1)).unflatten(1, (-1, self.in_size))
            products = matrices * sent if self.in_size == 1 else matrices @ sent
            products = products.view(2, first.shape[0], *coupling.value.shape[1:3], x.shape[2])
            messages = (products * weight[:, None]).flatten(3).flatten(0, 1)
            sums.append(self.sum(messages, receivers, x.shape[0]))
        return sums

    def native(
        self,
        x: Tensor,
        harmonics: Tensor,
        weights: Tensor | Sequence[Tensor | Lookup],
        first: Tensor,
        second: Tensor,
    ) -> list[Tensor]:
        """`weights` may come in `parts`."""
        atoms, pairs, sums = x.shape[0], [first, second], list[Tensor]()
        if isinstance(weights, Tensor):
            sums = run(self.program, [x, harmonics, weights], pairs, [atoms] * len(self.paths))
        else:
            for ells, part in zip(self.parts(int(x.shape[2])), weights, strict=True):
                program = part_of(self.program, ells, 2)
                sums += run(program, [x, harmonics, part], pairs, [atoms] * len(ells))
        return [part.view(atoms, 2 * ell + 1, -1) for ell, part in enumerate(sums)]

    def parts(self, channels: int) -> list[range]:
        """The output l of each kernel call."""
        sizes = [(2 * ell + 1) * n * channels for ell, n in enumerate(self.path_counts)]
        starts = [0]
        for ell in range(1, len(sizes)):
            if sum(sizes[starts[-1] : ell + 1]) > _SUMS_IN_A_PART:
                starts.append(ell)
        return [range(*ends) for ends in pairwise([*starts, len(sizes)])]

    def describe(self, formula: Formula) -> None:
        first, second = formula.index(), formula.index()
        x = formula.input(self.in_size)
        harmonics = formula.input(len(self.reversal.exact), channelled=False)[OWN_ROW]
        weights = iter(formula.input(sum(self.path_counts))[OWN_ROW])
        for paths, coupling in zip(self.paths, self.couplings, strict=True):
            forwards, backwards = [], []
            for path, (l1, l2) in enumerate(paths):
                block = coupling.exact[components(l2), :, path, components(l1)]
                matrix = np.moveaxis(block, 0, -1) @ harmonics[components(l2)]
                weight = next(weights)
                forwards.append(matrix @ (x[second][components(l1)] * weight))
                backwards.append(matrix @ (x[first][components(l1)] * (weight * (-1) ** l2)))
            sums = formula.output(len(paths) * len(forwards[0]))
            formula.add(sums, first, np.transpose(forwards))
            formula.add(sums, second, np.transpose(backwards))
