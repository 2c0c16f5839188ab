"""The filter convolution of SchNet and TensorNet."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from forcebench.kernels.fusable import Fusable
from forcebench.kernels.lookup import Lookup
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from .activations import activation_forms
from .pairs import both_directions
from .potential import sum_rows


class FilterConvolution(Fusable):
    """Each atom sums its neighbours' features, times activation(filter) * envelope.

    Features are (atoms, components, channels), in parts of the given sizes. Filters are
    (pairs, parts, channels), and the envelope is (pairs,).
    """

    def __init__(self, sizes: Sequence[int] = (1,), activation: str = "identity") -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.activation = activation_forms(activation)

    def plain(
        self, x: Tensor, filters: Tensor, envelope: Tensor, first: Tensor, second: Tensor
    ) -> Tensor:
        receivers, senders = both_directions(first, second)
        filters = self.activation.plain(filters) * envelope[:, None, None]
        sums = []
        for part, weight in zip(x.split(self.sizes, 1), filters.split(1, 1), strict=True):
            sent = part.index_select(0, senders).unflatten(0, (2, first.shape[0]))
            sums.append(sum_rows((sent * weight).flatten(0, 1), receivers, x.shape[0]))
        return torch.cat(sums, 1)

    def native(
        self, x: Tensor, filters: Tensor | Lookup, envelope: Tensor, first: Tensor, second: Tensor
    ) -> Tensor:
        inputs = [x, filters, envelope[:, None]]
        return run(self.program, inputs, [first, second], [x.shape[0]])[0]

    def describe(self, formula: Formula) -> None:
        first, second = formula.index(), formula.index()
        x, filters = formula.input(sum(self.sizes)), formula.input(len(self.sizes))
        envelope = formula.input(1, channelled=False)[OWN_ROW][0]
        weights = [self.activation.formula(value) * envelope for value in filters[OWN_ROW]]
        spread = np.repeat(np.array(weights), self.sizes)
        sums = formula.output(sum(self.sizes))
        formula.add(sums, first, spread * x[second])
        formula.add(sums, second, spread * x[first])
