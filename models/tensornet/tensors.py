"""3 x 3 tensors, stored as nine orthonormal components: 1 isotropic, 3 skew and 5 symmetric.

The split into parts is then free, and a Frobenius norm is a sum of squares.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from ..layers.constant import Constant
from ..layers.pairs import both_directions
from ..layers.potential import sum_rows

PARTS = [1, 3, 5]
# How the components of a pair's geometry change when it is seen from its other atom.
_REVERSAL = np.repeat([1.0, -1.0, 1.0], PARTS)


def orthonormal_basis() -> NDArray[np.float64]:
    """(9 components, 9 matrix entries)."""
    axes = np.eye(3)
    skew = [np.cross(axes, axis) for axis in axes]
    symmetric = [*np.abs(skew), np.diag([1.0, -1, 0]), np.diag([1.0, 1, -2])]
    basis = np.array([axes, *skew, *symmetric]).reshape(9, 9)
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


class TensorProduct(Fusable):
    """Per atom and channel, the matrix product `a b`, or `a b + b a` if `symmetric`."""

    def __init__(self, symmetric: bool) -> None:
        super().__init__()
        self.symmetric = symmetric
        self.basis = Constant(orthonormal_basis())

    def plain(self, a: Tensor, b: Tensor) -> Tensor:
        basis = self.basis.value
        a, b = (torch.tensordot(basis.T, x, ([1], [1])).unflatten(0, (3, 3)) for x in (a, b))
        product = (a[:, :, None] * b).sum(1)
        if self.symmetric:
            product = product + (b[:, :, None] * a).sum(1)
        return torch.tensordot(basis, product.flatten(0, 1), 1).transpose(0, 1)

    def native(self, a: Tensor, b: Tensor) -> Tensor:
        return run(self.program, [a, b], [], [a.shape[0]])[0]

    def describe(self, formula: Formula) -> None:
        basis = self.basis.exact
        a, b = ((formula.input(9)[OWN_ROW] @ basis).reshape(3, 3) for _ in range(2))
        product = a @ b + b @ a if self.symmetric else a @ b
        formula.add(formula.output(9), OWN_ROW, basis @ product.ravel())


class Normalised(Fusable):
    """Each tensor over one plus its squared norm."""

    def plain(self, x: Tensor) -> Tensor:
        return x * (x.square().sum(1, keepdim=True) + 1).reciprocal()

    def native(self, x: Tensor) -> Tensor:
        return run(self.program, [x], [], [x.shape[0]])[0]

    def describe(self, formula: Formula) -> None:
        x = formula.input(9)[OWN_ROW]
        formula.add(formula.output(9), OWN_ROW, x * (x @ x + 1).reciprocal())


class EmbeddingSum(Fusable):
    """Each atom sums (its own term + the neighbour's) * filter * geometry over its neighbours.

    `terms` is (atoms, 2, channels), `filters` (pairs, 3, channels) and `geometry` (pairs, 9), as
    the first atom sees it.
    """

    def plain(
        self, terms: Tensor, filters: Tensor, geometry: Tensor, first: Tensor, second: Tensor
    ) -> Tensor:
        receivers, senders = both_directions(first, second)
        own, sent = terms.split(1, 1)
        elements = own.index_select(0, receivers) + sent.index_select(0, senders)
        elements = elements.unflatten(0, (2, first.shape[0]))
        sums = []
        parts = zip(filters.split(1, 1), geometry.split(PARTS, 1), (1, -1, 1), strict=True)
        for weight, shape, reversal in parts:
            messages = elements * weight * torch.stack([shape, reversal * shape])[..., None]
            sums.append(sum_rows(messages.flatten(0, 1), receivers, terms.shape[0]))
        return torch.cat(sums, 1)

    def native(
        self, terms: Tensor, filters: Tensor, geometry: Tensor, first: Tensor, second: Tensor
    ) -> Tensor:
        return run(self.program, [terms, filters, geometry], [first, second], [terms.shape[0]])[0]

    def describe(self, formula: Formula) -> None:
        first, second = formula.index(), formula.index()
        terms, filters = formula.input(2), formula.input(3)[OWN_ROW]
        geometry = formula.input(9, channelled=False)[OWN_ROW]
        sums = formula.output(9)
        for receiver, sender, signs in ((first, second, 1.0), (second, first, _REVERSAL)):
            weights = filters * (terms[receiver][0] + terms[sender][1])
            formula.add(sums, receiver, np.repeat(weights, PARTS) * (geometry * signs))
