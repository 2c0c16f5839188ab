"""Wigner matrices in e3nn's basis, as rational functions of a quaternion: they have no pole."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula, Program

from ..mace.couplings import Couplings, components

# Above it, the kernel of the second derivative takes minutes to compile.
MOST_L = 3


def onto_y(vectors: Tensor) -> Tensor:
    """Quaternions that turn each vector onto the y axis, for `wigner_matrices`.

    No one formula is smooth on the whole sphere, so each half has its own. They differ by a turn
    about y, which changes no SO(2) convolution, nor any of its derivatives.
    """
    x, y, z = torch.nn.functional.normalize(vectors, dim=1).unbind(1)
    zero = torch.zeros_like(y)
    north, south = torch.stack([1 + y, -z, zero, x], 1), torch.stack([-z, 1 - y, x, zero], 1)
    return torch.where(y[:, None] >= 0, north, south)


def wigner_matrices(quaternions: Tensor, max_l: int) -> Tensor:
    """Block-diagonal, for l = 0 to `max_l`. A quaternion is (w, x, y, z), of any length."""
    (matrices,) = run(_program(max_l), [quaternions], [], [len(quaternions)])
    return matrices.unflatten(1, [(max_l + 1) ** 2] * 2)


@cache
def _program(max_l: int) -> Program:
    formula, size = Formula(), (max_l + 1) ** 2
    quaternion = formula.input(4, channelled=False)[OWN_ROW]
    w, x, y, z = quaternion
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]], dtype=object)
    scale = 2 * (quaternion @ quaternion).reciprocal()
    rotation = np.eye(3) + scale * (w * cross + cross @ cross)
    matrix = np.zeros((size, size), dtype=object)
    block = matrix[:1, :1] = np.ones((1, 1))
    for ell in range(1, max_l + 1):  # each degree is the highest part of the last one times l = 1
        coupling = Couplings().clebsch_gordan(ell - 1, 1, ell)
        turned = np.tensordot(block, rotation @ coupling, 1)
        block = np.tensordot(coupling, turned, ([0, 1], [0, 1])) if ell > 1 else rotation
        matrix[components(ell), components(ell)] = block
    formula.add(formula.output(size**2, channelled=False), OWN_ROW, matrix)
    return formula.program("wigner")
