"""DeepPot for simulation: one layer, whose convolution sums embedding times environment."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from forcebench.frozen.layers import Block, Rows
from forcebench.kernels.fusable import with_kernels
from forcebench.kernels.neighbour_sum_source import Term

from ..layers.blocks import sort_into_blocks
from ..layers.frozen import FrozenConvolution


class FrozenDeepPot:
    sends = keeps = 0

    def __init__(self, model: Any) -> None:
        self._model, count = with_kernels(model), len(model.elements)
        self._mean, self._std = model.mean.flatten(0, 1), model.std.flatten(0, 1)
        kinds = torch.arange(count**2, device="cpu")
        self._slots = self._mean.new_tensor(model.slots)
        # An empty slot adds to the sums as a neighbour on the cutoff would.
        (empty,) = self._embedding(model, self._mean.new_full((count**2,), model.cutoff), kinds)
        self._empty = ((-self._mean / self._std)[:, :, None] * empty).view(count, count, -1)
        self.channels = empty.shape[2]
        self._convolution = FrozenConvolution(
            [Term(0, 0, 0, np.eye(4)[None])],
            [self.channels],
            self._embedding,
            model,
            kinds.view(count, count),
            model.cutoff,
            empty.dtype,
        )

    @staticmethod
    def _embedding(model: Any, distances: Tensor, kinds: Tensor) -> list[Tensor]:
        mean, std = (x.flatten(0, 1)[kinds, 0] for x in (model.mean, model.std))
        seen = (model._strength(distances) - mean) / std
        blocks = sort_into_blocks(kinds % len(model.elements) if model.one_side else kinds)
        rows = model.embedding(seen[blocks.rows][:, :, None], blocks.group).flatten(0, 1)
        return [rows.index_select(0, blocks.slot)[:, None]]

    def __call__(self, sent: Tensor, kept: Tensor, vectors: Tensor, block: Block) -> Rows:
        model: Any = self._model
        atoms, count, receivers = len(block.species), len(self._slots), block.receivers
        sending = block.source_species.index_select(0, block.senders)
        kinds = block.species.index_select(0, receivers) * count + sending
        distances = torch.linalg.vector_norm(vectors, dim=1)
        strength = model._strength(distances)[:, None]
        raw = torch.cat([strength, vectors * (strength / distances[:, None])], 1)
        seen = (raw - self._mean.index_select(0, kinds)) / self._std.index_select(0, kinds)
        (sums,) = self._convolution(sent, seen, distances, block)

        filled = (receivers * count + sending).bincount(minlength=atoms * count).view(atoms, count)
        if model.within_slots:
            model._one_if_they_fit(filled)
        parts = zip(
            (self._slots - filled).split([*block.counts.values()]), block.counts, strict=True
        )
        empty = torch.cat([left @ self._empty[species] for left, species in parts])
        sums = (sums + empty.view_as(sums)) / sum(model.slots)
        descriptors = (sums.mT @ sums[:, :, : model.axis]).flatten(1)
        energies = []
        for x, species in zip(
            descriptors.split([*block.counts.values()]), block.counts, strict=True
        ):
            network = block.species.new_tensor([species])
            energies.append(model.output(model.fitting(x[None], network), network).flatten())
        return Rows(energies=torch.cat(energies))
