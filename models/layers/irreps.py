"""Linear maps over channels that treat the components of an irreducible part alike."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class IrrepLinear(nn.Module):
    """Maps (atoms, components, channels), with one (in, out) matrix per part."""

    def __init__(self, sizes: Sequence[int], channels: int, scale: float = 1.0) -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.scale = scale
        weight = torch.randn(len(sizes), channels, channels)
        self.weight = nn.Parameter(weight / (scale * channels**0.5))

    def forward(self, x: Tensor) -> Tensor:
        weights = (self.weight * self.scale).unbind()
        parts = zip(x.split(self.sizes, 1), weights, strict=True)
        return torch.cat([part.contiguous() @ weight for part, weight in parts], 1)
