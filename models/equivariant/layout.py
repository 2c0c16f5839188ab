"""e3nn's flat features as blocks of (rows, components, channels), which kernels vectorise."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Shape(NamedTuple):
    components: int
    channels: int


def shapes_of(irreps: Any) -> list[Shape]:
    return [Shape(irrep.dim, multiplicity) for multiplicity, irrep in irreps]


def width(shapes: Sequence[Shape]) -> int:
    return sum(components * channels for components, channels in shapes)


def split_blocks(x: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
    parts = x.split([width([shape]) for shape in shapes], 1)
    return [part.unflatten(1, shape[::-1]).mT for part, shape in zip(parts, shapes, strict=True)]


def join_blocks(blocks: Sequence[Tensor]) -> Tensor:
    return torch.cat([block.mT.flatten(1) for block in blocks], 1)


def merged(shapes: Sequence[Shape]) -> list[Shape]:
    """Neighbours with as many components lie in the flat layout as one wider block does."""
    runs = groupby(shapes, lambda shape: shape.components)
    return [Shape(components, sum(shape.channels for shape in run)) for components, run in runs]


def regrouped(blocks: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Tensor]:
    """The same flat features, in other blocks."""
    given = [Shape(*block.shape[1:]) for block in blocks]
    if given == shapes:
        return list(blocks)
    if merged(given) != merged(shapes):
        return split_blocks(join_blocks(blocks), shapes)
    result: list[Tensor] = []
    for (_, have), (_, wanted) in zip(
        groupby(blocks, lambda block: block.shape[1]),
        groupby(shapes, lambda shape: shape.components),
        strict=True,
    ):
        run, channels = list(have), [shape.channels for shape in wanted]
        whole = torch.cat(run, 2) if len(run) > 1 else run[0]
        result += whole.split(channels, 2) if len(channels) > 1 else [whole]
    return result


def summed(
    terms: Sequence[Sequence[Tensor]], shapes: Sequence[Shape], like: Tensor
) -> list[Tensor]:
    """One block for each list of terms; zeros with the rows of `like` where it is empty."""
    return [
        sum(block[1:], block[0]) if block else like.new_zeros(like.shape[0], *shape)
        for block, shape in zip(terms, shapes, strict=True)
    ]
