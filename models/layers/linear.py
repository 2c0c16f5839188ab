"""Linear maps of many rows, as pairs give, and of few rows with weights for each element."""

from functools import reduce

import torch
from torch import Tensor, nn

from forcebench._torch.calls import has_hooks
from forcebench.kernels import gpu
from forcebench.kernels.fusable import HotSpot
from forcebench.kernels.grouped import by_group
from forcebench.kernels.matmul import matmul

# The constant that a bias multiplies. A table's error is judged by its largest column.
_BIAS_INPUT = 2.0**-20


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


def factored(network: nn.Module, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
    """`network(x)` for a table: as two factors, if it ends in a linear layer."""
    is_chain = type(network) is nn.Sequential and not has_hooks(network)
    *earlier, last = network if is_chain else [network]  # type: ignore[misc]
    hidden = reduce(lambda x, layer: layer(x), earlier, x)
    if type(last) is not TallLinear or has_hooks(last):
        return last(hidden)
    matrix = torch.cat([last.weight.T, last.bias[None] / _BIAS_INPUT])
    return nn.functional.pad(hidden, (0, 1), value=_BIAS_INPUT), matrix


class GroupedProduct(HotSpot):
    """Each block of x, (blocks, rows, inputs), times its group's matrix."""

    def plain(self, x: Tensor, weights: Tensor, group: Tensor) -> Tensor:
        return x @ weights.index_select(0, group)

    def native(self, x: Tensor, weights: Tensor, group: Tensor) -> Tensor:
        # `by_group` reads the groups on the host, which would make a GPU wait.
        return self.plain(x, weights, group) if gpu.serves(x) else by_group(x, weights, group)
