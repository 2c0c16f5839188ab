"""What a deferred tensor of (rows, columns) stands for. `outline` gives that shape and a dtype."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from forcebench.kernels.lookup import Lookup
from forcebench.kernels.matmul import matmul
from forcebench.models.equivariant.convolution import Convolution
from forcebench.models.equivariant.layout import Shape, regrouped, width

Outline = tuple[tuple[int, int], Tensor]

# With less, a kernel's call costs more than it saves.
MANY_ROWS, _MANY_MULTIPLIES = 256, 2**20


def kernel_pays(rows: int, multiplies_per_row: int) -> bool:
    return rows >= MANY_ROWS and rows * multiplies_per_row >= _MANY_MULTIPLIES


def product(x: Tensor, matrix: Tensor) -> Tensor:
    if not kernel_pays(x.shape[:-1].numel(), matrix.numel()):
        return x @ matrix
    return matmul(x.flatten(0, -2), matrix, None).unflatten(0, x.shape[:-1])


def _columns(blocks: list[Tensor]) -> int:
    return sum(block.shape[1:].numel() for block in blocks)


class Zeros(NamedTuple):
    rows: int
    columns: int
    like: Tensor

    def outline(self) -> Outline:
        return (self.rows, self.columns), self.like


class Blocks(NamedTuple):
    """Features with the channels last, which spares each module two transposes."""

    blocks: list[Tensor]

    def shapes(self) -> list[Shape]:
        return [Shape(*block.shape[1:]) for block in self.blocks]

    def outline(self) -> Outline:
        return (self.blocks[0].shape[0], _columns(self.blocks)), self.blocks[0]


class Gathered(NamedTuple):
    blocks: list[Tensor]
    rows: Tensor

    def outline(self) -> Outline:
        return (len(self.rows), _columns(self.blocks)), self.blocks[0]


class Projected(NamedTuple):
    """The last layer of a radial network. Its small matrix is sorted by kernel, not its result."""

    hidden: Tensor
    matrix: Tensor

    def outline(self) -> Outline:
        return (len(self.hidden), self.matrix.shape[1]), self.hidden


class Messages(NamedTuple):
    convolution: Convolution
    features: Gathered
    harmonics: Tensor
    weights: Tensor | Projected | list[Lookup]

    def outline(self) -> Outline:
        return (len(self.harmonics), width(self.convolution.outputs)), self.harmonics

    def summed(self, receivers: Tensor, rows: int) -> list[Tensor]:
        convolution, (blocks, senders), harmonics, weights = self
        by_kernel: Sequence[Tensor | Lookup]
        if isinstance(weights, Projected):
            matrices = convolution.by_kernel(weights.matrix)
            by_kernel = [product(weights.hidden, matrix) for matrix in matrices]
        else:
            by_kernel = weights if isinstance(weights, list) else convolution.by_kernel(weights)
        blocks = regrouped(blocks, convolution.inputs)
        return convolution.on_blocks(blocks, harmonics, by_kernel, senders, receivers, rows)


Form = Zeros | Blocks | Gathered | Projected | Messages
