"""Frozen functions of one distance as piecewise polynomials, for the elements that appear."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor
from torch.nn.functional import pad

from forcebench.kernels.neighbour_sum import Table
from forcebench.verify.tolerances import TABLE_SLOPE

# From distances and their kinds, in float64: (distances, paths, channels) for each source.
Functions = Callable[[Tensor, Tensor], Sequence[Tensor]]

TERMS = {torch.float32: 7, torch.float64: 10}
_SHORTEST = 0.5  # Å; no bond is shorter, and a trained function may be wild there
_NOISE = 1e-13  # of a fitted slope in float64, over a piece's half width
_FIRST_PIECES, _USUAL_PIECES, _MOST_PIECES = 8, 48, 1024
_MOST_BYTES = 2**28


def span_of(cutoff: float) -> tuple[float, float]:
    return min(_SHORTEST, cutoff / 4), cutoff


def is_in_span(distances: Tensor, cutoff: float) -> bool:
    return bool(len(distances) and distances.detach().min() >= span_of(cutoff)[0])


class _Fit(NamedTuple):
    borders: Tensor  # (pieces, 2), rising
    powers: list[Tensor]  # for each source: (pieces, terms, paths, channels)


class GrowingTable:
    """`kinds` is (species, species), and numbers the functions of a receiver and a sender."""

    def __init__(
        self, functions: Functions, kinds: Tensor, cutoff: float, width: int, dtype: torch.dtype
    ) -> None:
        self._functions, self._kinds, self._dtype = functions, kinds, dtype
        self._span = span_of(cutoff)
        self._most_kinds = _MOST_BYTES // (_USUAL_PIECES * TERMS[dtype] * width * dtype.itemsize)
        self._known: list[int] = []
        self._rough: set[int] = set()
        self._table: Table | None = None

    def covering(self, receiving: list[int], sending: list[int], lanes: int) -> Table | None:
        """For all pairs of those species. None if it would be too large, or too rough."""
        wanted = set(self._kinds[receiving][:, sending].flatten().tolist())
        if wanted & self._rough:
            return None
        if not (new := sorted(wanted.difference(self._known))):
            return self._table
        if len(self._known) + len(new) > self._most_kinds:
            if 4 * len(wanted) > self._most_kinds:  # blocks might push out each other's kinds
                return None
            self._known, self._table, new = [], None, sorted(wanted)
        fits = []
        for kind in new:
            if (fit := self._fitted(kind)) is None:
                self._rough.add(kind)
                return None
            fits.append(fit)
        self._known += new
        self._table = self._extended(fits, lanes)
        return self._table

    @torch.no_grad()
    def _fitted(self, kind: int) -> _Fit | None:
        """Halves each piece until its slope is right."""
        nodes, to_powers, to_error = _matrices(TERMS[self._dtype])
        borders = torch.linspace(*self._span, _FIRST_PIECES + 1, dtype=torch.float64, device="cpu")
        open_, done, sizes = borders.unfold(0, 2, 1), list[_Fit](), list[Tensor]()
        while len(open_):
            if len(open_) + sum(len(fit.borders) for fit in done) > _MOST_PIECES:
                return None
            centres, halves = open_.mean(1), open_.diff()[:, 0] / 2
            distances = (centres[:, None] + halves[:, None] * nodes).flatten()
            found = self._functions(distances, torch.full_like(distances, kind, dtype=torch.int64))
            values = [x.reshape(len(open_), len(nodes), -1) for x in found]
            # Near the cutoff a function vanishes, and is measured by its outer half.
            sizes = sizes or [x[_FIRST_PIECES // 2 :].abs().max() for x in values]
            limits = (TABLE_SLOPE[self._dtype] * halves).clamp(min=_NOISE)
            is_fine = torch.ones_like(halves, dtype=torch.bool)
            for x, size in zip(values, sizes, strict=True):
                errors = (to_error @ x).abs().sum(1).amax(1)
                is_fine &= errors <= limits * x.abs().amax((1, 2)).maximum(size)
            powers = [
                (to_powers @ x[is_fine]).unflatten(2, like.shape[1:]).to(self._dtype)
                for x, like in zip(values, found, strict=True)
            ]
            done.append(_Fit(open_[is_fine], powers))
            starts, ends = open_[~is_fine].unbind(1)
            open_ = torch.stack([starts, *[centres[~is_fine]] * 2, ends], 1).view(-1, 2)
        whole = _joined(done)
        order = whole.borders[:, 0].argsort()
        return _Fit(whole.borders[order], [x[order] for x in whole.powers])

    def _extended(self, fits: list[_Fit], lanes: int) -> Table:
        borders, powers = _joined(fits)
        padded = (pad(x, (0, -x.shape[3] % lanes)).unflatten(3, (-1, lanes)) for x in powers)
        slabs = [x.permute(3, 0, 2, 1, 4) for x in padded]
        firsts = torch.tensor([0, *(len(fit.borders) for fit in fits)], device="cpu").cumsum(0)
        if (old := self._table) is not None:
            slabs = [torch.cat(pair, 1) for pair in zip(old.powers, slabs, strict=True)]
            firsts = torch.cat([old.firsts[:-1], old.firsts[-1] + firsts])
            borders = torch.cat([old.borders, borders])
        slots = self._kinds.new_zeros(int(self._kinds.max()) + 1)
        slots[self._known] = torch.arange(len(self._known), device="cpu")
        return Table([x.contiguous() for x in slabs], borders, firsts, slots[self._kinds])


def _joined(fits: list[_Fit]) -> _Fit:
    by_source = zip(*(fit.powers for fit in fits), strict=True)
    return _Fit(torch.cat([fit.borders for fit in fits]), [torch.cat(x) for x in by_source])


@cache
def _matrices(terms: int) -> tuple[Tensor, ...]:
    """Nodes in [-1, 1]; from the values there to the powers' coefficients, and to the error.

    The slope's Chebyshev series is cut short, since forces are slopes. Its two dropped terms are
    the error.
    """
    nodes = chebyshev.chebpts1(terms + 2)
    series = np.linalg.inv(chebyshev.chebvander(nodes, terms + 1))
    slopes = chebyshev.chebder(series)
    kept = chebyshev.chebint(slopes[: terms - 1])
    kept[0] = series[0]
    powers = np.linalg.lstsq(
        np.vander(nodes, terms, increasing=True), chebyshev.chebvander(nodes, terms - 1), rcond=None
    )[0].round()
    return tuple(torch.from_numpy(x) for x in (nodes, powers @ kept, slopes[terms - 1 :]))
