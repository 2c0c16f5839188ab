"""The geometry of pairs of neighbours."""

import torch
from torch import Tensor

from forcebench.core.batch import Batch
from forcebench.core.pairs import pair_topology as pair_topology
from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula


def both_directions(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Receivers and senders: every pair forwards, then every pair backwards."""
    return torch.cat([first, second]), torch.cat([second, first])


class PairVectors(Fusable):
    """From the first atom of each pair to the second."""

    def plain(self, batch: Batch, first: Tensor, second: Tensor, shifts: Tensor) -> Tensor:
        if batch.cell.shape[0] == 1:
            offsets = shifts @ batch.cell[0]
        else:
            cells = batch.cell.index_select(0, batch.structure[first])
            offsets = (shifts[:, :, None] * cells).sum(1)
        positions = batch.positions
        return positions.index_select(0, second) - positions.index_select(0, first) + offsets

    def native(self, batch: Batch, first: Tensor, second: Tensor, shifts: Tensor) -> Tensor:
        cells = batch.cell.flatten(1).index_select(0, batch.structure)
        inputs = [batch.positions, cells, shifts]
        return run(self.program, inputs, [first, second], [first.shape[0]])[0]

    def describe(self, formula: Formula) -> None:
        first, second = formula.index(), formula.index()
        positions, cells, shifts = (formula.input(size, channelled=False) for size in (3, 9, 3))
        offset = shifts[OWN_ROW] @ cells[first].reshape(3, 3)
        vectors = formula.output(3, channelled=False)
        formula.add(vectors, OWN_ROW, positions[second] - positions[first] + offset)


def lengths(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1).sqrt()


def polynomial_switch(distances: Tensor, start: float, cutoff: float) -> Tensor:
    u = ((distances - start) / (cutoff - start)).clamp(0, 1)
    # 1 - 10 u^3 + 15 u^4 - 6 u^5, in factors that keep its digits near the cutoff.
    return (1 - u) ** 3 * (1 + u * (3 + 6 * u))
