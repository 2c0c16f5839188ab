"""The symmetric contraction: weighted, equivariant polynomials of each atom's features.

The full basis lists every order of the same factors, and as polynomials most of its paths depend on
each other. The weights keep the full basis; they are projected onto independent paths on each call.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from ..layers.constant import Constant
from .couplings import Array, Couplings, without_noise

# (path, output component, first factor) -> {other factors: coefficient}
Terms = dict[tuple[int, int, int], dict[tuple[int, ...], float]]


class SymmetricContraction(nn.Module):
    """`weights` holds (elements, paths, channels) for each output l, by rising degree."""

    def __init__(
        self,
        elements: int,
        channels: int,
        max_l: int,
        out_l: int,
        correlation: int,
        couplings: Couplings | None = None,
    ) -> None:
        super().__init__()
        size, couplings = (max_l + 1) ** 2, couplings or Couplings()
        self.weights = nn.ParameterList()
        terms: Terms = defaultdict(dict)
        projections: list[Array] = []
        for ell in range(out_l + 1):
            for degree in range(1, correlation + 1):
                basis = couplings.product_basis(max_l, ell, degree)
                paths = basis.shape[-1]
                self.weights.append(torch.randn(elements, paths, channels) / paths**0.5)
                polynomials = without_noise(_as_polynomials(basis), couplings.noise)
                polynomials, projection = _independent(polynomials, couplings.noise)
                start = sum(len(earlier) for earlier in projections)
                projections.append(projection)
                for (path, m, factor, *others), coefficient in _nonzero(polynomials):
                    # Component `size` is the constant 1, which brings all terms to one degree.
                    padded = (*others, *[size] * (max(correlation, 2) - degree))
                    terms[start + path, ell**2 + m, factor][padded] = coefficient
        blocks = [torch.tensor(projection, device="cpu") for projection in projections]
        self.projection = Constant(torch.block_diag(*blocks).numpy())
        self.polynomial = Polynomial(terms, size, len(self.projection.exact), (out_l + 1) ** 2)

    def forward(self, x: Tensor, species: Tensor) -> Tensor:
        weights = self.projection.value @ torch.cat(list(self.weights), 1)
        return self.polynomial(x, weights, species)


def _nonzero(array: Array) -> Iterator[tuple[list[int], float]]:
    return zip(np.argwhere(array).tolist(), array[array != 0].tolist(), strict=True)


def _as_polynomials(basis: Array) -> Array:
    """(paths, m, *factors), with each coefficient moved to the sorted order of its factors."""
    basis = np.moveaxis(basis, -1, 0)
    places = np.argwhere(basis)
    places[:, 2:].sort(axis=1)
    polynomials = np.zeros(basis.shape)
    np.add.at(polynomials, tuple(places.T), basis[basis != 0])
    return polynomials


def _independent(polynomials: Array, noise: float) -> tuple[Array, Array]:
    """The sparsest paths that span all, and the (kept, all) matrix that maps weights onto them."""
    rows = polynomials.reshape(len(polynomials), -1)
    rows = rows[:, rows.any(axis=0)]
    kept: list[int] = []
    for path in np.argsort(np.count_nonzero(rows, axis=1), kind="stable"):
        if rows[path].any() and np.linalg.matrix_rank(rows[[*kept, path]], 100 * noise) > len(kept):
            kept.append(path)
    projection = np.linalg.lstsq(rows[kept].T, rows.T, rcond=None)[0]
    return polynomials[kept], without_noise(projection.astype(np.float64), noise)


class Polynomial(Fusable):
    """out[m] = sum over terms of weight[path] * x[first factor] * sum(coefficient * others)."""

    def __init__(self, terms: Terms, size: int, paths: int, outputs: int) -> None:
        super().__init__()
        self.terms, self.size, self.paths, self.outputs = dict(terms), size, paths, outputs
        monomials = sorted({others for sums in terms.values() for others in sums})
        self.coefficients = Constant(
            [[sums.get(others, 0.0) for others in monomials] for sums in terms.values()]
        )
        path, component, factor = np.array(list(terms)).T
        self.to_outputs = Constant(np.eye(outputs)[:, component])
        self.monomials = nn.Buffer(torch.tensor(monomials).T.contiguous(), persistent=False)
        self.path = nn.Buffer(torch.tensor(path.tolist()), persistent=False)
        self.factor = nn.Buffer(torch.tensor(factor.tolist()), persistent=False)

    def plain(self, x: Tensor, weights: Tensor, species: Tensor) -> Tensor:
        x = torch.cat([x, torch.ones_like(x[:, :1])], 1).transpose(0, 1).contiguous()
        monomials = x.index_select(0, self.monomials[0])
        for factors in self.monomials[1:].unbind():
            monomials = monomials * x.index_select(0, factors)
        terms = torch.tensordot(self.coefficients.value, monomials, 1)
        weights = weights.transpose(0, 1).index_select(1, species).index_select(0, self.path)
        terms = terms * x.index_select(0, self.factor) * weights
        return torch.tensordot(self.to_outputs.value, terms, 1).transpose(0, 1)

    def native(self, x: Tensor, weights: Tensor, species: Tensor) -> Tensor:
        return run(self.program, [x, weights], [species], [x.shape[0]])[0]

    def describe(self, formula: Formula) -> None:
        species = formula.index()
        x = np.append(formula.input(self.size)[OWN_ROW], 1.0)
        weights = formula.input(self.paths)[species]
        basis = np.zeros((self.outputs, self.paths), dtype=object)
        for (path, component, factor), sums in self.terms.items():
            inner = sum(x[list(others)].prod() * value for others, value in sums.items())
            basis[component, path] += x[factor] * inner
        formula.add(formula.output(self.outputs), OWN_ROW, basis @ weights)
