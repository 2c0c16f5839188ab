"""MACE for simulation. Linear maps that follow each other are multiplied out once."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from forcebench.frozen.layers import Block, Layers, Rows

from ..layers.frozen import FrozenLinear
from ..layers.potential import sum_rows
from .frozen_messages import FirstMessages, Messages


def frozen_layers(model: Any) -> Layers:
    count, layers = len(model.elements), list[FrozenLayer]()
    for depth in reversed(range(len(model.layers))):
        layers.insert(0, FrozenLayer(model, depth, layers[0] if layers else None))
    x, first = model.embedding / math.sqrt(count), layers[0]
    kept = (x[:, None] @ first.skip[0])[:, 0] if first.skip else x[:, :0]
    return Layers(layers, x @ first.send[0], kept, model.references.double() + model.shift.double())


class FrozenLayer:
    """Its features are never formed, only what reads them: `send` and `skip` of the `following`
    layer, and its own readout. Its own `skip` therefore ends in those as well.
    """

    def __init__(self, model: Any, depth: int, following: "FrozenLayer | None") -> None:
        layer, readout = model.layers[depth], model.readouts[depth]
        self._harmonics, self._polynomial = model.harmonics, layer.contraction.polynomial
        self._repulsion, self._scale = None if depth else model.repulsion, model.scale
        weights = torch.cat(list(layer.contraction.weights), 1)
        self._weights = layer.contraction.projection.value @ weights
        self.send: list[Tensor] = list(layer.send.weight * layer.send.scale)
        self._messages = Messages(model, layer) if depth else FirstMessages(model, self.send[0])

        first, *later = (w / math.sqrt(len(w)) for w in readout.weights)
        self._readout = [w * readout.silu_norm for w in later]
        # By l: the matrices for the rows that are sent, those that are kept, and the energy.
        readers = [[first[:, :0]] * 3 for _ in layer.update.weight]
        readers[0][2] = first
        for column, matrices in enumerate((following.send, following.skip) if following else ()):
            for of_l, matrix in zip(readers, matrices, strict=False):
                of_l[column] = matrix
        self._widths = [[matrix.shape[-1] for matrix in of_l] for of_l in readers]
        self.sends, self.keeps = (
            sum((2 * ell + 1) * widths[column] for ell, widths in enumerate(self._widths))
            for column in (0, 1)
        )
        joined = list(map(_side_by_side, readers))
        updates = zip(layer.update.weight * layer.update.scale, joined, strict=True)
        self._update = [FrozenLinear(update @ matrix) for update, matrix in updates]
        mixes = layer.skip.weight * layer.skip.scale if layer.residual else ()
        self.skip: list[Tensor] = [mix @ x for mix, x in zip(mixes, joined, strict=False)]

    def __call__(self, sent: Tensor, kept: Tensor, vectors: Tensor, block: Block) -> Rows:
        distances = torch.linalg.vector_norm(vectors, dim=1)
        harmonics = self._harmonics.native(vectors * (-1 / distances)[:, None])
        messages = self._messages(sent, harmonics, distances, block)
        products = self._polynomial.native(messages, self._weights, block.species)
        by_l = products.split([2 * ell + 1 for ell in range(len(self._update))], 1)
        y = [update(x, block) for x, update in zip(by_l, self._update, strict=True)]
        if self.skip:
            for ell, part in enumerate(kept.split([x[0].numel() for x in y[: len(self.skip)]], 1)):
                y[ell] = y[ell] + part.view_as(y[ell])
        parts = (x.split(widths, 2) for x, widths in zip(y, self._widths, strict=True))
        sent, kept, energies = (
            torch.cat([x.flatten(1) for x in column], 1) for column in zip(*parts, strict=True)
        )
        for weight in self._readout:
            energies = silu(energies) @ weight
        energies = energies[:, 0]
        if self._repulsion is not None and len(distances):
            energies = energies + _repulsion(self._repulsion, distances, block)
        return Rows(sent, kept, self._scale * energies)


def _side_by_side(matrices: list[Tensor]) -> Tensor:
    """By species, if any of them is."""
    species = max((matrix.shape[:-2] for matrix in matrices), key=len)
    return torch.cat([matrix.expand(*species, -1, -1) for matrix in matrices], -1)


def _repulsion(repulsion: Any, distances: Tensor, block: Block) -> Tensor:
    """It ends at the sum of two covalent radii, which few pairs are within."""
    reach = repulsion.radii[[*block.counts]].max() + repulsion.radii[block.sending].max()
    near = (distances < reach).nonzero()[:, 0]
    receivers = torch.searchsorted(block.starts, near, right=True) - 1
    ends = block.species[receivers], block.source_species[block.senders[near]]
    species = torch.arange(len(repulsion.radii), device="cpu")
    halves = repulsion(distances[near], species, *ends) / 2
    return sum_rows(halves, receivers, len(block.species))
