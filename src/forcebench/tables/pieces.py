"""Where the polynomials of a table start and end, and how they are fitted and judged."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import chebyshev
from numpy.typing import NDArray
from torch import Tensor

from forcebench.errors import Unsupported
from forcebench.kernels.lookup import TERMS
from forcebench.verify.tolerances import TABLE_SLOPE

_DROPPED = 2  # a fit has this many terms more than a polynomial, and they are its error
MOST_PIECES = 1024
_MOST_PARTS = 4  # of one piece at a time, since a kink needs many pieces in one place only
_NARROWEST = 2.0**-20  # of the cutoff; float32 hardly tells such distances apart
_NEAR_ZERO = 1e-13  # Å; sin(r) / r is not defined at zero itself
_MARGIN = 0.8  # of the shortest distance


class _Matrices(NamedTuple):
    """In one product, the first two would lose float64 the digits that it needs."""

    to_series: Tensor  # from the values at the nodes
    to_powers: Tensor  # from that series
    dropped_slopes: Tensor  # from the values at the nodes


def _nodes(terms: int) -> NDArray[np.float64]:
    return np.cos(np.linspace(np.pi, 0, terms + _DROPPED))


@cache
def _matrices(terms: int, device: torch.device) -> _Matrices:
    series = np.linalg.inv(chebyshev.chebvander(_nodes(terms), terms + _DROPPED - 1))
    powers = np.zeros((terms, terms))
    for degree in range(terms):
        powers[: degree + 1, degree] = chebyshev.cheb2poly(np.eye(degree + 1)[degree])
    steepest = np.arange(terms, terms + _DROPPED)[:, None] ** 2
    matrices = series[:terms], powers, steepest * series[terms:]
    return _Matrices(*(torch.tensor(matrix, device=device) for matrix in matrices))


class Pieces:
    """Those between `borders`, and three that are constant.

    One is for an atom and itself, one for all beyond the cutoff, and one gives NaN below the first
    border, where no distance should lie.
    """

    def __init__(self, borders: NDArray[np.float64], like: Tensor) -> None:
        self.borders, self.dtype, self.device = borders, like.dtype, like.device
        self.terms = TERMS[self.dtype]
        starts = np.array([0, _NEAR_ZERO, *borders])
        centres = np.array([_NEAR_ZERO, borders[0], *(borders[1:] + borders[:-1]) / 2, borders[-1]])
        scales = np.array([0, 0, *2 / np.diff(borders), 0])
        rounded = torch.tensor(np.stack([starts, centres, scales], 1), device="cpu").to(self.dtype)
        # From the rounded numbers, since the model finds a pair's offset with those.
        centres[2:-1], scales = rounded[2:-1, 1].tolist(), np.array(rounded[:, 2].tolist())
        halves = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        nodes = centres[:, None] + halves[:, None] * _nodes(self.terms)
        self.nodes = torch.tensor(
            nodes.clip(max=borders[-1] * (1 + 1e-6)).ravel(), device=self.device
        )
        self._scales, self._middle = scales, int(np.searchsorted(starts, borders[-1] / 2))
        rounded[1, 2] = np.nan
        self.places = rounded.to(self.device)

    @classmethod
    def within(cls, cutoff: float, like: Tensor) -> "Pieces":
        # The functions vanish at the cutoff, where a long piece would leave nothing but rounding.
        return cls(cutoff * np.array([0.5, 0.75, 0.95, 1.0]), like)

    def suits(self, like: Tensor) -> bool:
        return (self.dtype, self.device) == (like.dtype, like.device)

    def __len__(self) -> int:
        return len(self._scales)

    def reaching(self, shortest: float) -> "Pieces":
        borders = self.borders
        while borders[0] > _MARGIN * shortest:
            borders = np.insert(borders, 0, borders[0] / math.sqrt(2))
        return self if borders is self.borders else Pieces(borders, self.places)

    def coefficients(self, values: Tensor) -> Tensor:
        """(pieces, terms, width) from the values at the nodes, one kind of pair after another."""
        by_piece = values.reshape(-1, self.terms + _DROPPED, values[0].numel())
        to_series, to_powers, _ = _matrices(self.terms, self.device)
        return (to_powers @ (to_series @ by_piece)).to(self.dtype)

    @torch.no_grad()
    def errors(self, functions: Sequence[Tensor], kinds: int) -> NDArray[np.float64]:
        """Of each piece's slope, in 1/Å: the most that the dropped terms add, over the size."""
        measures = []
        for values in functions:
            values = values.reshape(kinds * len(self), self.terms + _DROPPED, -1)
            dropped = _matrices(self.terms, self.device).dropped_slopes @ values
            measures += [dropped.abs().sum(1).amax(1), values[:, self.terms // 2 + 1].abs().amax(1)]
        dropped, sizes = (
            torch.stack(measures).cpu().numpy().reshape(-1, 2, kinds, len(self)).swapaxes(0, 1)
        )
        if not np.isfinite(dropped).all():  # even where no pair lies, it would spoil the gradients
            raise Unsupported("the model's radial functions are not finite at every distance")
        # A trained function may be huge where atoms never come, so only farther pieces count.
        sizes = np.maximum.accumulate(sizes[..., ::-1], -1)[..., ::-1]
        sizes = np.maximum(sizes, sizes[..., self._middle - 1, None])
        ratios = np.divide(dropped, sizes, out=np.zeros_like(sizes), where=sizes > 0)
        return (ratios.max((0, 1)) * self._scales)[2:-1]

    def refined(self, errors: NDArray[np.float64]) -> "Pieces":
        """Itself if it is fine enough."""
        if not (rough := errors > (limit := TABLE_SLOPE[self.dtype])).any():
            return self
        starts, ends = self.borders[:-1], self.borders[1:]
        stuck = rough & (ends - starts < _NARROWEST * ends[-1])
        if stuck.any() or len(self) > MOST_PIECES:
            where = starts[np.argmax(stuck if stuck.any() else np.where(rough, errors, 0))]
            raise Unsupported(
                f"the model's radial functions are too rough for a table near {where:.4g} Å"
            )
        # With room to spare, so that the next step of training needs no new pieces.
        needed = np.ceil((2 * np.where(rough, errors, 0) / limit) ** (1 / (self.terms - 1)))
        parts = needed.clip(1, _MOST_PARTS).astype(int)
        borders = [
            np.linspace(*each, endpoint=False) for each in zip(starts, ends, parts, strict=True)
        ]
        return Pieces(np.concatenate([*borders, ends[-1:]]), self.places)
