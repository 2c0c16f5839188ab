"""MACE's constants as data. They differ between e3nn versions, so a checkpoint brings its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[np.float64]

# 1 / sqrt(E[silu(z)^2]) for a standard normal z. e3nn estimates it by sampling.
SILU_NORM = 1.676532470331092
NOISE = 1e-13
FLOAT32_NOISE = 1e-6


@dataclass(frozen=True)
class Couplings:
    """Whatever is not given is computed with the installed e3nn.

    `wigner[l1, l2, l3]` has unit norm and shape (2 l1 + 1, 2 l2 + 1, 2 l3 + 1).
    `products[out_l, degree]` has shape (2 out_l + 1, *[(max_l + 1)^2] * degree, paths).
    `noise` is what rounding has left in `products`. It would pass for further terms and paths.
    """

    wigner: Mapping[tuple[int, int, int], Array] = field(default_factory=dict)
    products: Mapping[tuple[int, int], Array] = field(default_factory=dict)
    silu_norm: float = SILU_NORM
    noise: float = NOISE

    def clebsch_gordan(self, l1: int, l2: int, l3: int) -> Array:
        """Scaled so that components of unit variance give components of unit variance."""
        given = self.wigner.get((l1, l2, l3))
        return without_noise((2 * l3 + 1) ** 0.5 * (wigner(l1, l2, l3) if given is None else given))

    def product_basis(self, max_l: int, out_l: int, degree: int) -> Array:
        given = self.products.get((out_l, degree))
        return _full_basis(max_l, out_l, degree) if given is None else given


def components(degree: int) -> slice:
    """Where the components of one l lie among those of 0, 1, 2, ..."""
    return slice(degree**2, (degree + 1) ** 2)


def without_noise(array: Array, noise: float = NOISE) -> Array:
    """Entries that are zero but for rounding become zero, and so cost a kernel nothing."""
    return np.where(np.abs(array) < noise, 0.0, array)


@cache
def o3() -> Any:
    # e3nn 0.4 reads its own tables with torch.load, and they hold slices. Leaving the context
    # forbids them again, also if the user has allowed them.
    allowed = slice in torch.serialization.get_safe_globals()
    with torch.serialization.safe_globals([] if allowed else [slice]):
        from e3nn import o3
    return o3


@cache
def wigner(l1: int, l2: int, l3: int) -> Array:
    return o3().wigner_3j(l1, l2, l3, dtype=torch.float64, device="cpu").numpy()


@cache
def _full_basis(max_l: int, out_l: int, degree: int) -> Array:
    """Every way to couple `degree` factors one after the other to `out_l`, of natural parity."""
    identity = np.eye((max_l + 1) ** 2)
    paths = [(ell, ell, identity[components(ell)]) for ell in range(max_l + 1)]
    for remaining in range(degree - 2, -1, -1):
        paths = [
            (l3, parity + l2, _couple(tensor, identity[components(l2)], l1, l2, l3))
            for l1, parity, tensor in paths
            for l2 in range(max_l + 1)
            for l3 in range(abs(l1 - l2), l1 + l2 + 1)
            if abs(l3 - out_l) <= remaining * max_l
        ]
    kept = [tensor for ell, parity, tensor in paths if ell == out_l and (parity + ell) % 2 == 0]
    return np.stack(kept, axis=-1)


def _couple(tensor: Array, factor: Array, l1: int, l2: int, l3: int) -> Array:
    coupling = np.einsum("abc,bi->cai", (2 * l3 + 1) ** 0.5 * wigner(l1, l2, l3), factor)
    return np.moveaxis(np.tensordot(coupling, tensor, (1, 0)), 1, -1)
