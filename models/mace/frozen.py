"""MACE for simulation. Linear maps that follow each other are multiplied out once."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from forcebench.frozen.layers import Block, Layers, Rows
from forcebench.kernels.neighbour_sum_source import Term

from ..layers.frozen import FrozenConvolution, one_kind, times, times_own
from ..layers.potential import sum_rows
from .couplings import components


def frozen_layers(model: Any) -> Layers:
    layers = [FrozenLayer(model, depth) for depth in range(len(model.layers))]
    for layer, following in pairwise(layers):
        layer.precede(following)
    count, first = len(model.elements), layers[0]
    x = model.embedding / math.sqrt(count)
    kept = torch.einsum("zi,zij->zj", x, first.skip[0]) if first.skip else x[:, :0]
    return Layers(layers, x @ first.send[0], kept, model.references.double() + model.shift.double())


class FrozenLayer:
    """It ends with the next layer's `send` and `skip`, which a sender then does only once."""

    def __init__(self, model: Any, depth: int) -> None:
        layer, self._model, self._depth = model.layers[depth], model, depth
        self._is_last, channels = depth == len(model.layers) - 1, model.embedding.shape[1]
        self._convolution = _convolution(model, layer)
        self._has_density, contraction = layer.density is not None, layer.contraction
        self._polynomial = contraction.polynomial.native
        self._weights = contraction.projection.value @ torch.cat(list(contraction.weights), 1)

        divisor = 1.0 if self._has_density else layer.neighbours
        mixes = list(layer.skip.weight * layer.skip.scale)  # by l: (species, channels, channels)
        self._receive = [w / (divisor * math.sqrt(len(w))) for w in layer.receive]
        if not layer.residual:
            self._receive = [w @ mix for w, mix in zip(self._receive, mixes, strict=True)]
        self.send = list(layer.send.weight * layer.send.scale)
        self.skip = mixes if layer.residual else []
        self._update = list(layer.update.weight * layer.update.scale)

        readout = model.readouts[depth]
        self._readout = [w / math.sqrt(len(w)) for w in readout.weights]
        self._readout[1:] = [w * readout.silu_norm for w in self._readout[1:]]
        self._readout[-1] = self._readout[-1] * model.scale
        self.sends = self.keeps = 0
        if self._is_last:  # only the readout reads its features
            self._update = [self._update[0] @ self._readout[0]]
            self.skip = [mix @ self._readout[0] for mix in self.skip]
        else:
            self.sends = len(self._update) ** 2 * channels

    def __call__(self, sent: Tensor, kept: Tensor, vectors: Tensor, block: Block) -> Rows:
        distances = torch.linalg.vector_norm(vectors, dim=1)
        harmonics = self._model.harmonics.native(vectors / -distances[:, None])
        sent = pad(sent, (0, 1), value=1.0) if self._has_density else sent
        sums = self._convolution(sent, harmonics, distances, block)
        parts = zip(sums, self._receive, strict=False)
        messages = torch.cat(
            [times(x, w) if w.ndim == 2 else times_own(x, w, block) for x, w in parts], 1
        )
        if self._has_density:
            messages = messages / (sums[-1] + 1)
        products = self._polynomial(messages, self._weights, block.species)
        by_l = products.split([2 * ell + 1 for ell in range(len(self._update))], 1)
        y = [times(x, w) for x, w in zip(by_l, self._update, strict=True)]
        if self.skip:
            skipped = kept.unflatten(1, (len(self.skip) ** 2, -1))
            y[: len(self.skip)] = [
                x + skipped[:, components(n)] for n, x in enumerate(y[: len(self.skip)])
            ]

        energies = y[0][:, 0] if self._is_last else y[0][:, 0] @ self._readout[0]
        for weight in self._readout[1:]:
            energies = silu(energies) @ weight
        energies = energies[:, 0]
        if self._model.repulsion is not None and not self._depth:
            energies = energies + self._model.scale * self._repulsion(distances, block)
        if self._is_last:
            return Rows(energies=energies)
        sent = torch.cat([times(x, w) for x, w in zip(y, self.next.send, strict=True)], 1)
        keeps = [times_own(x, w, block) for x, w in zip(y, self.next.skip, strict=False)]
        return Rows(
            sent.flatten(1), torch.cat(keeps, 1).flatten(1) if keeps else kept[:, :0], energies
        )

    def precede(self, layer: "FrozenLayer") -> None:
        self.next = layer
        self.keeps = sum((2 * ell + 1) * w.shape[2] for ell, w in enumerate(layer.skip))

    def _repulsion(self, distances: Tensor, block: Block) -> Tensor:
        """It ends at the sum of two covalent radii, which few pairs are within."""
        repulsion = self._model.repulsion
        reach = sum(repulsion.radii[species].max() for species in block.present if len(species))
        near = (distances < reach).nonzero()[:, 0]
        receivers = torch.searchsorted(block.starts, near, right=True) - 1
        ends = block.species[receivers], block.source_species[block.senders[near]]
        species = torch.arange(len(repulsion.radii), device="cpu")
        halves = repulsion(distances[near], species, *ends) / 2
        return sum_rows(halves, receivers, len(block.species))


def _convolution(model: Any, layer: Any) -> FrozenConvolution:
    """Each l of the features is a source. The density is one more, with a feature of one."""
    count, channels = model.embedding.shape
    terms = [
        Term(
            l1,
            l3,
            l2**2,
            coupling.exact[components(l2), :, path, components(l1)].transpose(2, 0, 1),
        )
        for l3, (paths, coupling) in enumerate(
            zip(layer.convolution.paths, layer.convolution.couplings, strict=True)
        )
        for path, (l1, l2) in enumerate(paths)
    ]
    widths = [channels] * len(layer.send.sizes)
    places = [[n for n, x in enumerate(terms) if x.source == l1] for l1 in range(len(widths))]
    if layer.density is not None:
        terms.append(Term(len(widths), len(layer.receive), 0, np.ones((1, 1, 1))))
        widths.append(1)

    def radial(modules: Any, distances: Tensor, kinds: Tensor) -> list[Tensor]:
        basis_of, network, *density = modules
        species = torch.arange(count, device="cpu")
        basis = basis_of(distances, species, kinds // count, kinds % count)
        weights = network(basis).unflatten(1, (-1, channels))
        counts = [torch.tanh(each(basis).square())[:, None] for each in density]
        return [weights[:, each] for each in places] + counts

    kinds = one_kind(count)
    if model.basis.agnesi is not None or model.basis.soft is not None:
        one, other = torch.from_numpy(np.indices((count, count)))
        kinds = one.minimum(other) * count + one.maximum(other)
    modules = nn.ModuleList(x for x in (model.basis, layer.radial, layer.density) if x is not None)
    dtype = model.embedding.dtype
    return FrozenConvolution(terms, widths, radial, modules, kinds, model.cutoff, dtype)
