"""TensorNet for simulation. What an atom sends to itself is added beside the convolution."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.frozen.layers import Layers, Rows
from forcebench.kernels.fusable import with_kernels
from forcebench.kernels.neighbour_sum_source import Term

from ..layers.frozen_filters import FilterLayer, filter_convolution, parts_of, with_head
from .tensors import PARTS


def frozen_layers(model: Any) -> Layers:
    fast: Any = with_kernels(model)
    own, sent = model.embedding.terms().unbind(1)
    at_zero, channels = model.basis(own.new_zeros(1)), own.shape[1]
    # The sender's term and a one are summed apart, and the one then takes the receiver's term.
    starts = np.cumsum([0, *PARTS]).tolist()
    terms = [
        Term(0, part, starts[part], np.eye(2 * size).reshape(size, 2, -1).transpose(1, 0, 2))
        for part, size in enumerate(PARTS)
    ]
    loop = model.embedding.filter(at_zero)[:, :channels] * 3**0.5 * (own + sent)

    def embed(sums: Tensor, kept: Tensor) -> Tensor:
        (of_sent, of_one), (own, loop) = sums.unflatten(1, (9, 2)).unbind(2), kept.chunk(2, 1)
        x = torch.addcmul(of_sent, of_one, own[:, None])
        x[:, 0] += loop
        return fast.embedding.finished(x)

    convolution = filter_convolution(model, model.embedding.filter, terms)
    layers = [FilterLayer(convolution, embed, lambda x: model.embedding.geometry(-x))]
    for plain, interaction in zip(model.interactions, fast.interactions, strict=True):
        network = nn.Sequential(plain.filter, plain.filter[1])
        loops = network(at_zero).view(3, -1).repeat_interleave(torch.tensor(PARTS, device="cpu"), 0)
        layers[-1].hand_on = partial(_sent_by, interaction)
        layers[-1].sends, layers[-1].keeps = 9 * channels, 18 * channels
        convolution = filter_convolution(model, network, parts_of(PARTS))
        layers.append(FilterLayer(convolution, partial(_updated, interaction, loops)))
    first = Rows(torch.cat([sent, torch.ones_like(sent)], 1), torch.cat([own, loop], 1))
    readout = nn.Sequential(fast.norms, nn.Flatten(), fast.readout)
    return with_head(layers, first, fast.head, readout)


def _sent_by(interaction: Any, x: Tensor) -> Rows:
    sent = interaction.send(x).flatten(1)
    return Rows(sent, torch.cat([x.flatten(1), sent], 1))


def _updated(interaction: Any, loops: Tensor, sums: Tensor, kept: Tensor) -> Tensor:
    x, sent = kept.unflatten(1, (2, 9, -1)).unbind(1)
    return interaction.finished(x, sent, torch.addcmul(sums, sent, loops))
