"""Charges on a mesh, by cardinal B-splines, and the mesh's spectrum."""

import math
from functools import cached_property, reduce
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from torch import Tensor

from forcebench.kernels import gpu
from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula, Program

from ..layers.constant import Constant
from ..layers.potential import sum_rows


def mesh_size(length: float, spacing: float) -> int:
    """The smallest even size with no prime factor above 5, which FFTs are fast on."""
    least = max(4, math.ceil(length / spacing - 1e-6))
    return next(n for n in count(least + least % 2, 2) if pow(30, n.bit_length(), n) == 0)


def spline_coefficients(nodes: int) -> NDArray[np.float64]:
    """[power, k]: an atom at t in [0, 1) past a mesh point gives M(t + k) to the k-th one below."""
    t, zero = Polynomial([0, 1]), Polynomial([0])
    pieces = [Polynomial([1])]
    for order in range(2, nodes + 1):
        padded = [zero, *pieces, zero]
        pieces = [
            ((t + k) * padded[k + 1] + (order - k - t) * padded[k]) / (order - 1)
            for k in range(order)
        ]
    return np.array([piece.coef for piece in pieces], dtype=np.float64).T


class Spread(Fusable):
    """Adds each charge to its nodes^3 mesh points, whose flat indices are in `stencil`."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.nodes = nodes
        self.coefficients = Constant(spline_coefficients(nodes))

    def plain(self, charges: Tensor, offsets: Tensor, stencil: Tensor, points: int) -> Tensor:
        x, y, z = horner(self.coefficients.value.unbind(), offsets[:, :, None]).unbind(1)
        shares = ((charges[:, None] * x)[:, :, None] * y[:, None])[..., None] * z[:, None, None]
        return sum_rows(shares.flatten(), stencil.flatten(), points)

    def native(self, charges: Tensor, offsets: Tensor, stencil: Tensor, points: int) -> Tensor:
        if not gpu.serves(charges):
            return run(self.program, [charges[:, None], offsets], [stencil], [points])[0].squeeze(1)
        # One item for each plane of an atom's points. A GPU needs more items than there are atoms,
        # and Triton takes a minute to compile a whole cube.
        planes = charges[:, None] * horner(self.coefficients.value.unbind(), offsets[:, :1])
        inputs = [planes.view(-1, 1), offsets[:, None, 1:].expand(-1, self.nodes, 2).flatten(0, 1)]
        return run(self._planes, inputs, [stencil.view(-1, self.nodes**2)], [points])[0].squeeze(1)

    def describe(self, formula: Formula, axes: int = 3) -> None:
        stencil = formula.stencil(self.nodes**axes)
        charge = formula.input(1, channelled=False)[OWN_ROW]
        offsets = formula.input(axes, channelled=False)[OWN_ROW]
        shares = reduce(
            np.multiply.outer, horner(self.coefficients.exact, offsets[:, None]), charge
        )
        mesh = formula.output(1, channelled=False)
        for row, share in zip(stencil, shares.ravel(), strict=True):
            formula.add(mesh, row, share)

    @cached_property
    def _planes(self) -> Program:
        formula = Formula()
        self.describe(formula, axes=2)
        return formula.program()


def horner(coefficients: Any, t: Any) -> Any:
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * t + coefficient
    return value


def signed_waves(axis: Tensor) -> Tensor:
    size = axis.shape[0]
    return torch.where(2 * axis > size, axis - size, axis)


def wave_squares(reciprocal: Tensor, waves: list[Tensor]) -> Tensor:
    """k^2 of the waves that a real FFT stores, for each structure."""
    x, y, z = waves[0][:, None, None], waves[1][:, None], waves[2][: waves[2].shape[0] // 2 + 1]
    metric = (2 * math.pi) ** 2 * reciprocal @ reciprocal.mT
    xx, xy, xz, _, yy, yz, _, _, zz = metric.view(-1, 9, 1, 1, 1).unbind(1)
    return (xx * x + 2 * xy * y) * x + yy * y**2 + (2 * (xz * x + yz * y) + zz * z) * z


def multiplicity(size: int, like: Tensor) -> Tensor:
    """How many waves each entry of a real FFT's last axis stands for: itself and its conjugate."""
    wave = torch.arange(size // 2 + 1, device=like.device)
    return 1 + ((wave > 0) & (2 * wave < size)).to(like.dtype)


def for_both_parts(x: Tensor) -> Tensor:
    """One value for each wave, laid out as a spectrum is."""
    return torch.stack([x, x], -1).flatten(-2)


class Spectrum(torch.autograd.Function):
    """The real FFT of (structures, x, y, z), with real and imaginary parts in turn along z.

    They have no axis of their own, since loops over an axis of two are not vectorised.

    Autograd's own backward pads to a full complex transform. Ours is a real one, at a third of the
    cost. It needs the cotangent of a real field, which any function of |spectrum|^2 that is even in
    k gives.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(mesh: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.rfftn(mesh, dim=(1, 2, 3))).flatten(3)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.shape = inputs[0].shape[1:]

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Tensor:
        single = cotangent / for_both_parts(multiplicity(ctx.shape[-1], cotangent))
        # Not `unflatten`, which `is_grads_batched` cannot take.
        waves = torch.view_as_complex(single.contiguous().view(*single.shape[:3], -1, 2))
        return torch.fft.irfftn(waves, s=ctx.shape, dim=(1, 2, 3), norm="forward")


def spectrum_by_products(mesh: Tensor, axes: list[Tensor]) -> Tensor:
    """`Spectrum` without FFTs or complex numbers: one matrix of waves for each axis."""

    def waves(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
        size = points[-1] + 1
        # Reduced as whole numbers, or large angles would lose their digits.
        turns = points[:, None] * torch.arange(count, device=points.device) % size
        angles = turns.to(mesh.dtype) * (-2 * math.pi) / size
        return angles.cos(), angles.sin()

    x, y, z = axes
    real, imaginary = (mesh @ part for part in waves(z, z.shape[0] // 2 + 1))
    for axis, points in ((2, y), (1, x)):
        cos, sin = waves(points, points.shape[0])
        a, b = real.transpose(axis, 3), imaginary.transpose(axis, 3)
        real, imaginary = (
            part.transpose(axis, 3) for part in (a @ cos - b @ sin, a @ sin + b @ cos)
        )
    return torch.stack([real, imaginary], -1).flatten(3)
