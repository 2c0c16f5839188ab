"""The product of two functions on a grid, from coefficients to coefficients, without the grid."""

import numpy as np
import torch
from torch import Tensor

from forcebench.errors import Unsupported
from forcebench.kernels.program import OWN_ROW, Formula, Program

from ..mace.couplings import without_noise

# With more, the kernel of the second derivative takes minutes to compile.
_MOST_TERMS = 1500


def grid_product(to_grid: Tensor, from_grid: Tensor) -> Program:
    """For matrices of (points, coefficients) and (coefficients, points)."""
    there, back = (x.detach().cpu().double().numpy() for x in (to_grid, from_grid))
    noise = 100 * torch.finfo(to_grid.dtype).eps
    coupling = without_noise(np.einsum("gi,gj,kg->ijk", there, there, back), noise)
    # The matrices come from a fit whose last digits vary, and each variant would be a new kernel.
    coupling = coupling.round(12 if to_grid.dtype == torch.float64 else 7)
    if (terms := np.count_nonzero(coupling)) > _MOST_TERMS:
        raise Unsupported(f"its product on the grid has {terms} terms, too many for a kernel")
    formula, sums = Formula(), np.zeros(len(back), dtype=object)
    left, right = (formula.input(len(back))[OWN_ROW] for _ in range(2))
    for i, j, k in np.argwhere(coupling):
        sums[k] += left[i] * right[j] * float(coupling[i, j, k])
    formula.add(formula.output(len(back)), OWN_ROW, sums)
    return formula.program("grid_product")
