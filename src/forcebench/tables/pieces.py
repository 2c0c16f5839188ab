"""Where the polynomials of a table start and end, and how they are fitted and judged."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy.polynomial import chebyshev
from numpy.typing import NDArray
from torch import Tensor

from forcebench.errors import Unsupported
from forcebench.kernels.lookup import TERMS
from forcebench.verify.tolerances import TABLE_SLOPE

# Two more than a polynomial needs, and the two coefficients that are dropped are its error.
NODES = TERMS + 2
MOST_PIECES = 1024
_MOST_PARTS = 4  # of one piece at a time, since a kink needs many pieces in one place only
_NARROWEST = 2.0**-20  # of the cutoff; float32 hardly tells such distances apart
_NEAR_ZERO = 1e-9  # Å; sin(r) / r is not defined at zero itself
_MARGIN = 0.8  # of the shortest distance
_ENDS = np.cos(np.linspace(np.pi, 0, NODES))


@cache
def _matrices(device: torch.device) -> tuple[Tensor, Tensor]:
    """From the values at the nodes: the powers' coefficients, and the dropped terms' slopes."""
    series = np.linalg.inv(chebyshev.chebvander(_ENDS, NODES - 1))
    powers = np.zeros((TERMS, TERMS))
    for degree in range(TERMS):
        powers[: degree + 1, degree] = chebyshev.cheb2poly(np.eye(degree + 1)[degree])
    steepest = np.arange(TERMS, NODES)[:, None] ** 2
    pair = powers @ series[:TERMS], steepest * series[TERMS:]
    return torch.tensor(pair[0], device=device), torch.tensor(pair[1], device=device)


class Pieces:
    """Those between `borders`, and three that are constant.

    One is for an atom and itself, one for all beyond the cutoff, and one gives NaN below the first
    border, where no distance should lie.
    """

    def __init__(self, borders: NDArray[np.float64], device: torch.device) -> None:
        self.borders, self.device = borders, device
        starts = np.array([0, _NEAR_ZERO, *borders])
        centres = np.array([_NEAR_ZERO, borders[0], *(borders[1:] + borders[:-1]) / 2, borders[-1]])
        scales = np.array([0, 0, *2 / np.diff(borders), 0])
        rounded = np.stack([starts, centres, scales], 1).astype(np.float32)
        # From the rounded numbers, since the model finds a pair's offset with those.
        centres[2:-1], scales = rounded[2:-1, 1], rounded[:, 2].astype(np.float64)
        halves = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        nodes = np.minimum(centres[:, None] + halves[:, None] * _ENDS, borders[-1] * (1 + 1e-6))
        self.nodes = torch.tensor(nodes.ravel(), device=device)
        self._scales, self._middle = scales, int(np.searchsorted(starts, borders[-1] / 2))
        rounded[1, 2] = np.nan
        self.places = torch.tensor(rounded, device=device)

    @classmethod
    def within(cls, cutoff: float, device: torch.device) -> "Pieces":
        return cls(cutoff * np.array([0.5, 0.75, 1.0]), device)

    def __len__(self) -> int:
        return len(self._scales)

    def reaching(self, shortest: float) -> "Pieces":
        borders = self.borders
        while borders[0] > _MARGIN * shortest:
            borders = np.insert(borders, 0, borders[0] / math.sqrt(2))
        return self if borders is self.borders else Pieces(borders, self.device)

    def table(self, values: Tensor) -> Tensor:
        """From a function's values at the nodes, for one kind of pair after another."""
        by_piece = values.reshape(-1, NODES, values[0].numel())
        return (_matrices(self.device)[0] @ by_piece).float().flatten(1)

    @torch.no_grad()
    def errors(self, functions: Sequence[Tensor], kinds: int) -> NDArray[np.float64]:
        """Of each piece's slope, in 1/Å: the most that the dropped terms add, over the size."""
        measures = []
        for values in functions:
            values = values.reshape(kinds * len(self), NODES, -1)
            dropped = _matrices(self.device)[1] @ values
            measures += [dropped.abs().sum(1).amax(1), values[:, NODES // 2].abs().amax(1)]
        dropped, sizes = (
            torch.stack(measures).cpu().numpy().reshape(-1, 2, kinds, len(self)).swapaxes(0, 1)
        )
        # A trained function may be huge where atoms never come, so only farther pieces count.
        sizes = np.maximum.accumulate(sizes[..., ::-1], -1)[..., ::-1]
        sizes = np.maximum(sizes, sizes[..., self._middle - 1, None])
        ratios = np.divide(dropped, sizes, out=np.zeros_like(sizes), where=sizes > 0)
        return (ratios.max((0, 1)) * self._scales)[2:-1]

    def refined(self, errors: NDArray[np.float64]) -> "Pieces":
        """Itself if it is fine enough. NaN refines nothing, and reaches the results."""
        if not (rough := errors > TABLE_SLOPE).any():
            return self
        starts, ends = self.borders[:-1], self.borders[1:]
        stuck = rough & (ends - starts < _NARROWEST * ends[-1])
        if stuck.any() or len(self) > MOST_PIECES:
            where = starts[np.argmax(stuck if stuck.any() else np.where(rough, errors, 0))]
            raise Unsupported(
                f"the model's radial functions are too rough for a table near {where:.4g} Å: "
                'use strategy="custom_op"'
            )
        # With room to spare, so that the next step of training needs no new pieces.
        needed = np.ceil((2 * np.where(rough, errors, 0) / TABLE_SLOPE) ** (1 / (TERMS - 1)))
        parts = needed.clip(1, _MOST_PARTS).astype(int)
        borders = [
            np.linspace(*each, endpoint=False) for each in zip(starts, ends, parts, strict=True)
        ]
        return Pieces(np.concatenate([*borders, ends[-1:]]), self.device)
