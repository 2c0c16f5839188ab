"""The real-space part of the Ewald sum."""

import torch
from torch import Tensor

from forcebench.core.batch import Batch
from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from ..layers.pairs import PairVectors, lengths
from ..layers.potential import sum_rows


class ScreenedPairSum(Fusable):
    """Per first atom, the sum of q q' erfc(alpha r) / r; charges and alpha are given per atom."""

    def __init__(self) -> None:
        super().__init__()
        self.vectors = PairVectors()

    def plain(
        self,
        batch: Batch,
        charges: Tensor,
        alpha: Tensor,
        first: Tensor,
        second: Tensor,
        shifts: Tensor,
        weights: Tensor | None = None,
    ) -> Tensor:
        distances = lengths(self.vectors(batch, first, second, shifts))
        screened = torch.erfc(alpha.index_select(0, first) * distances) / distances
        screened = screened if weights is None else screened * weights
        return charges * sum_rows(
            charges.index_select(0, second) * screened, first, charges.shape[0]
        )

    def native(
        self,
        batch: Batch,
        charges: Tensor,
        alpha: Tensor,
        first: Tensor,
        second: Tensor,
        shifts: Tensor,
    ) -> Tensor:
        cells = batch.cell.flatten(1).index_select(0, batch.structure)
        inputs = [batch.positions, cells, shifts, charges[:, None], alpha[:, None]]
        return run(self.program, inputs, [first, second], [charges.shape[0]])[0].squeeze(1)

    def describe(self, formula: Formula) -> None:
        first, second = formula.index(), formula.index()
        positions, cells, shifts, charges, alpha = (
            formula.input(size, channelled=False) for size in (3, 9, 3, 1, 1)
        )
        vector = positions[second] - positions[first] + shifts[OWN_ROW] @ cells[first].reshape(3, 3)
        distance = (vector @ vector).sqrt()
        screened = (alpha[first][0] * distance).erfc() * distance.reciprocal()
        energies = formula.output(1, channelled=False)
        formula.add(energies, first, charges[first] * charges[second] * screened)
