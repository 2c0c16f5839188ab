"""Linear maps of many rows, as pairs give, and of few rows with weights for each element."""

import torch
from torch import Tensor, nn

from forcebench.kernels import gpu
from forcebench.kernels.fusable import HotSpot
from forcebench.kernels.grouped import by_group
from forcebench.kernels.matmul import matmul


class TallProduct(HotSpot):
    """x @ weight + bias, for one matrix or a batch of them."""

    def plain(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if bias is None:
            return x @ weight
        return (torch.addmm if x.ndim == 2 else torch.baddbmm)(bias.unsqueeze(-2), x, weight)

    def native(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return matmul(x, weight, bias)


class TallLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.product = TallProduct()

    def forward(self, input: Tensor) -> Tensor:
        return self.product(input, self.weight.T, self.bias)


class GroupedProduct(HotSpot):
    """Each block of x, (blocks, rows, inputs), times its group's matrix."""

    def plain(self, x: Tensor, weights: Tensor, group: Tensor) -> Tensor:
        return x @ weights.index_select(0, group)

    def native(self, x: Tensor, weights: Tensor, group: Tensor) -> Tensor:
        # `by_group` reads the groups on the host, which would make a GPU wait.
        return self.plain(x, weights, group) if gpu.serves(x) else by_group(x, weights, group)
