"""What a deferred tensor of (rows, columns) stands for. Each can give its plain value."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from forcebench.kernels.lookup import Lookup
from forcebench.kernels.matmul import matmul
from forcebench.models.equivariant.convolution import Convolution
from forcebench.models.equivariant.layout import Shape, join_blocks, regrouped, split_blocks


class Zeros(NamedTuple):
    rows: int
    columns: int
    like: Tensor

    def value(self) -> Tensor:
        return self.like.new_zeros(self.rows, self.columns)


class Parts(NamedTuple):
    """Features as blocks, which spares each module the transposes to e3nn's layout and back."""

    blocks: list[Tensor]

    def value(self) -> Tensor:
        return join_blocks(self.blocks)


class Gathered(NamedTuple):
    source: "Form"
    rows: Tensor

    def value(self) -> Tensor:
        return value_of(self.source).index_select(0, self.rows)


class Projected(NamedTuple):
    """The last layer of a radial network. Its small matrix is sorted by kernel, not its result."""

    hidden: Tensor
    matrix: Tensor

    def value(self) -> Tensor:
        return matmul(self.hidden, self.matrix, None)


class Tabulated(NamedTuple):
    """A convolution's weights, by kernel."""

    lookups: list[Lookup]
    exact: "Form"

    def value(self) -> Tensor:
        return value_of(self.exact)


class Messages(NamedTuple):
    convolution: Convolution
    features: "Form"
    harmonics: Tensor
    weights: "Form"

    def value(self) -> Tensor:
        return self.summed(self._each_edge(), len(self.harmonics)).value()

    def summed(self, receivers: Tensor, rows: int) -> Parts:
        convolution, features, weights = self.convolution, self.features, self.weights
        source, senders = features if type(features) is Gathered else (features, self._each_edge())
        by_kernel: Sequence[Tensor | Lookup]
        if type(weights) is Tabulated:
            by_kernel = weights.lookups
        elif type(weights) is Projected:
            matrices = convolution.by_kernel(weights.matrix)
            by_kernel = [matmul(weights.hidden, matrix, None) for matrix in matrices]
        else:
            by_kernel = convolution.by_kernel(value_of(weights))
        blocks = blocks_of(source, convolution.inputs)
        return Parts(
            convolution.on_blocks(blocks, self.harmonics, by_kernel, senders, receivers, rows)
        )

    def _each_edge(self) -> Tensor:
        return torch.arange(len(self.harmonics), device=self.harmonics.device)


Form = Tensor | Zeros | Parts | Gathered | Projected | Tabulated | Messages


def value_of(form: Form) -> Tensor:
    return form if isinstance(form, Tensor) else form.value()


def blocks_of(form: Form, shapes: Sequence[Shape]) -> list[Tensor]:
    if type(form) is Parts:
        return regrouped(form.blocks, shapes)
    return split_blocks(value_of(form), shapes)
