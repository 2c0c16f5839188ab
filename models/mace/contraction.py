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
        couplings = couplings or Couplings()
        bases = [
            [couplings.product_basis(max_l, ell, degree) for degree in range(1, correlation + 1)]
            for ell in range(out_l + 1)
        ]
        counts = [basis.shape[-1] for by_degree in bases for basis in by_degree]
        self.weights = nn.ParameterList(torch.randn(elements, n, channels) / n**0.5 for n in counts)
        self.projection, self.polynomial = reduced_polynomial(bases, couplings.noise)

    def forward(self, x: Tensor, species: Tensor) -> Tensor:
        weights = self.projection.value @ torch.cat(list(self.weights), 1)
        return self.polynomial(x, weights, species)


def reduced_polynomial(bases: list[list[Array]], noise: float) -> tuple[Constant, "Polynomial"]:
    """The map from all paths' weights to those of the independent ones, and their polynomial.

    `bases` holds (components, *factors, paths) for each output, by rising degree.
    """
    terms: Terms = defaultdict(dict)
    projections: list[Array] = []
    size, outputs = bases[0][0].shape[1], 0
    for by_degree in bases:
        for degree, basis in enumerate(by_degree, 1):
            polynomials = without_noise(_as_polynomials(basis), noise)
            polynomials, projection = _independent(polynomials, noise)
            start = sum(len(earlier) for earlier in projections)
            projections.append(projection)
            for (path, m, factor, *others), coefficient in _nonzero(polynomials):
                # Component `size` is the constant 1, which brings all terms to one degree.
                padded = (*others, *[size] * (max(len(by_degree), 2) - degree))
                terms[start + path, outputs + m, factor][padded] = coefficient
        outputs += len(by_degree[0])
    matrix = torch.block_diag(*(torch.tensor(each, device="cpu") for each in projections))
    return Constant(matrix.numpy()), Polynomial(terms, size, len(matrix), outputs)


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
