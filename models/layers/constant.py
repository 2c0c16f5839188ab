"""Mathematical constants that stay exact through `model.float().double()`."""

from collections.abc import Callable, Iterator
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn


class Constant(nn.Module):
    """Kernels are generated from `exact`; plain PyTorch reads `value`, in the model's dtype."""

    value: Tensor

    def __init__(self, exact: ArrayLike) -> None:
        super().__init__()
        self.exact = np.array(exact, dtype=np.float64, order="C")
        value = torch.tensor(self.exact, dtype=torch.get_default_dtype())
        self.register_buffer("value", value, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.value = torch.tensor(self.exact).to(fn(self.value))
        return self


class Constants(nn.ModuleList):
    def __iter__(self) -> Iterator[Constant]:
        return cast(Iterator[Constant], super().__iter__())
