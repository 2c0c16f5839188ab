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


class OnTensors(Fusable):
    """A function of each atom's and channel's own tensors. `normalise` divides the result by one
    plus its squared norm.
    """

    def __init__(self, normalise: bool) -> None:
        super().__init__()
        self.normalise, self.basis = normalise, Constant(orthonormal_basis())

    def native(self, *tensors: Tensor) -> Tensor:
        return run(self.program, tensors, [], [tensors[0].shape[0]])[0]

    def _product(self, a: Tensor, b: Tensor, symmetric: bool = False) -> Tensor:
        basis = self.basis.value
        a, b = (torch.tensordot(basis.T, x, ([1], [1])).unflatten(0, (3, 3)) for x in (a, b))
        product = (a[:, :, None] * b).sum(1)
        if symmetric:
            product = product + (b[:, :, None] * a).sum(1)
        return torch.tensordot(basis, product.flatten(0, 1), 1).transpose(0, 1)

    def _finished(self, x: Tensor) -> Tensor:
        return x * (x.square().sum(1, keepdim=True) + 1).reciprocal() if self.normalise else x

    def _matrix(self, components: NDArray[np.object_]) -> NDArray[np.object_]:
        return (components @ self.basis.exact).reshape(3, 3)

    def _finish(self, formula: Formula, x: NDArray[np.object_]) -> None:
        scale = (x @ x + 1).reciprocal() if self.normalise else 1
        formula.add(formula.output(9), OWN_ROW, x * scale)


class Gated(OnTensors):
    """Each part times its own of the `gates`, (atoms, 3, channels)."""

    def plain(self, x: Tensor, gates: Tensor) -> Tensor:
        parts = zip(x.split(PARTS, 1), gates.split(1, 1), strict=True)
        return self._finished(torch.cat([part * gate for part, gate in parts], 1))

    def describe(self, formula: Formula) -> None:
        x, gates = formula.input(9)[OWN_ROW], formula.input(3)[OWN_ROW]
        self._finish(formula, x * np.repeat(gates, PARTS))


class Coupling(OnTensors):
    """The matrix products `a b + b a` if `symmetric`, or else `2 a b`, normalised."""

    def __init__(self, symmetric: bool) -> None:
        super().__init__(normalise=True)
        self.symmetric = symmetric

    def plain(self, a: Tensor, b: Tensor) -> Tensor:
        return self._finished(self._product(a if self.symmetric else 2 * a, b, self.symmetric))

    def describe(self, formula: Formula) -> None:
        a, b = (self._matrix(formula.input(9)[OWN_ROW]) for _ in range(2))
        product = a @ b + (b @ a if self.symmetric else a @ b)
        self._finish(formula, self.basis.exact @ product.ravel())


class Residual(OnTensors):
    """`x + change + change change`."""

    def plain(self, x: Tensor, change: Tensor) -> Tensor:
        return self._finished(x + change + self._product(change, change))

    def describe(self, formula: Formula) -> None:
        x, change = (formula.input(9)[OWN_ROW] for _ in range(2))
        matrix = self._matrix(change)
        self._finish(formula, x + change + self.basis.exact @ (matrix @ matrix).ravel())


class SquaredNorms(Fusable):
    """Of each part: (atoms, 3, channels)."""

    def plain(self, x: Tensor) -> Tensor:
        return torch.stack([part.sum(1) for part in x.square().split(PARTS, 1)], 1)

    def native(self, x: Tensor) -> Tensor:
        return run(self.program, [x], [], [x.shape[0]])[0]

    def describe(self, formula: Formula) -> None:
        parts = np.split(formula.input(9)[OWN_ROW], np.cumsum(PARTS[:-1]))
        formula.add(formula.output(3), OWN_ROW, [part @ part for part in parts])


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
