"""The switching functions, and what the layers need to know of each angle."""

import math

import torch
from torch import Tensor

from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from ..layers.pairs import polynomial_switch

# DeePMD-kit keeps a cosine off ±1 by adding this to each length and taking it off the product.
GUARD = 1e-6
_COSINE_SCALE = (1 - GUARD) / math.sqrt(math.pi)


def exponential_switch(distances: Tensor, start: float, cutoff: float) -> Tensor:
    """Small at the cutoff, but not zero: 8e-7 for 5.3 and 6 Å."""
    # exp(-exp(7)) is zero even in float64, and a larger exponent would make gradients NaN.
    exponent = (20 * (distances - start) / start).clamp(max=7)
    return torch.exp(-exponent.exp()) * (distances < cutoff)


SWITCHES = {"polynomial": polynomial_switch, "exponential": exponential_switch}


class AngleGeometry(Fusable):
    """Each angle's scaled cosine and weight, from (arms, 4): a direction and a switch."""

    def plain(self, arms: Tensor, receiver: Tensor, sender: Tensor) -> list[Tensor]:
        products = arms.index_select(0, receiver) * arms.index_select(0, sender)
        along, weights = products.split([3, 1], 1)
        return [_COSINE_SCALE * along.sum(1, keepdim=True), weights]

    def native(self, arms: Tensor, receiver: Tensor, sender: Tensor) -> list[Tensor]:
        return run(self.program, [arms], [receiver, sender], [receiver.shape[0]] * 2)

    def describe(self, formula: Formula) -> None:
        receiver, sender = formula.index(), formula.index()
        arms = formula.input(4, channelled=False)
        products = arms[receiver] * arms[sender]
        for value in (_COSINE_SCALE * products[:3].sum(), products[3]):
            formula.add(formula.output(1, channelled=False), OWN_ROW, value)
