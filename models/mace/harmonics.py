"""e3nn's real spherical harmonics, by a recursion that keeps the derivative graphs small."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from ..layers.constant import Constant, Constants
from .couplings import components, o3, wigner, without_noise


class Harmonics(Fusable):
    """Of unit vectors, with components of unit variance. Y(l) couples Y(l - 1) with the vector."""

    def __init__(self, max_l: int) -> None:
        super().__init__()
        self.max_l = max_l
        probe = torch.tensor([2.0, 3.0, 6.0], dtype=torch.float64, device="cpu") / 7
        known = o3().spherical_harmonics(list(range(max_l + 1)), probe, True, "component").numpy()
        self.steps = Constants()
        for ell in range(1, max_l + 1):
            step = wigner(ell - 1, 1, ell).reshape(-1, 2 * ell + 1)
            unscaled = np.outer(known[components(ell - 1)], probe.numpy()).ravel() @ step
            scale = known[components(ell)] @ unscaled / (unscaled @ unscaled)
            self.steps.append(Constant(without_noise(scale * step)))

    def plain(self, directions: Tensor) -> Tensor:
        harmonics = [torch.ones_like(directions[:, :1])]
        for step in self.steps:
            outer = harmonics[-1][:, :, None] * directions[:, None]
            harmonics.append(outer.flatten(1) @ step.value)
        return torch.cat(harmonics, 1)

    def native(self, directions: Tensor) -> Tensor:
        return run(self.program, [directions], [], [directions.shape[0]])[0]

    def describe(self, formula: Formula) -> None:
        direction = formula.input(3, channelled=False)[OWN_ROW]
        harmonics: list[NDArray[Any]] = [np.ones(1)]
        for step in self.steps:
            harmonics.append(np.outer(harmonics[-1], direction).ravel() @ step.exact)
        output = formula.output((self.max_l + 1) ** 2, channelled=False)
        formula.add(output, OWN_ROW, np.concatenate(harmonics))
