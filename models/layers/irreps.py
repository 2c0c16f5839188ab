"""Linear maps over channels that treat the components of an irreducible part alike."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from forcebench._torch.dispatch import values_are_hidden
from forcebench.kernels import gpu
from forcebench.kernels.fusable import HotSpot
from forcebench.kernels.grouped import by_group

# Channels. With fewer, a product over atoms takes less time than the call of one of our ops.
WIDE = 32


class IrrepLinear(nn.Module):
    """Maps (atoms, components, channels), with one (in, out) matrix per part."""

    def __init__(self, sizes: Sequence[int], channels: int, scale: float = 1.0) -> None:
        super().__init__()
        self.scale, self.product = scale, PartProduct(sizes)
        weight = torch.randn(len(sizes), channels, channels)
        self.weight = nn.Parameter(weight / (scale * channels**0.5))

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x, self.weight if self.scale == 1 else self.weight * self.scale)


class PartProduct(HotSpot):
    """The native form copies neither the parts out of `x` nor their products together."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = list(sizes)

    def plain(self, x: Tensor, weights: Tensor) -> Tensor:
        parts = zip(x.split(self.sizes, 1), weights.unbind(), strict=True)
        return torch.cat([part.contiguous() @ weight for part, weight in parts], 1)

    def native(self, x: Tensor, weights: Tensor) -> Tensor:
        # A GPU would wait for the groups, and a compiler chooses the layouts itself.
        if not x.is_cpu or gpu.serves(x) or values_are_hidden() or x.shape[2] < WIDE:
            return self.plain(x, weights)
        parts = torch.tensor(np.repeat(range(len(self.sizes)), self.sizes), device="cpu")
        return by_group(x.transpose(0, 1), weights, parts).transpose(0, 1)
