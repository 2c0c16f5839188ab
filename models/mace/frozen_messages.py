"""A frozen MACE layer's messages: the convolution, and the linear maps and divisor after it."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from forcebench.frozen.layers import Block
from forcebench.frozen.table import is_in_span, span_of
from forcebench.kernels.neighbour_sum_source import Term
from forcebench.verify.copies import copied
from forcebench.verify.tolerances import TABLE_SLOPE

from ..layers.frozen import FrozenConvolution, FrozenLinear, one_kind
from .couplings import components

_SAMPLES = 256  # distances, from which a basis is found
_STEP = 2e-3  # Å, for the slopes there
_MOST_ELEMENTS, _MOST_SETS = 4, 8  # of the elements in a block, for a basis of its own


class Messages:
    """Each l of the features is a source of the convolution."""

    def __init__(self, model: Any, layer: Any) -> None:
        self._model, self._layer, channels = model, layer, model.embedding.shape[1]
        paths, couplings = layer.convolution.paths, layer.convolution.couplings
        terms = [
            Term(l1, l3, l2**2, exact[components(l2), :, path, components(l1)].transpose(2, 0, 1))
            for l3, exact in enumerate(coupling.exact for coupling in couplings)
            for path, (l1, l2) in enumerate(paths[l3])
        ]
        sources = range(len(layer.send.weight))
        places = [[n for n, term in enumerate(terms) if term.source == l1] for l1 in sources]

        def weights(network: Any, basis: Tensor) -> list[Tensor]:
            by_path = network(basis).unflatten(1, (-1, channels))
            return [by_path[:, each] for each in places]

        self._convolution = self._convolution_of(terms, [channels] * len(sources), weights)
        divisor = layer.neighbours if layer.density is None else 1.0
        matrices = [w / (divisor * math.sqrt(len(w))) for w in layer.receive]
        if not layer.residual:
            mixes = layer.skip.weight * layer.skip.scale
            matrices = [matrix @ mix for matrix, mix in zip(matrices, mixes, strict=True)]
        self._receive = list(map(FrozenLinear, matrices))

    def __call__(self, x: Tensor, harmonics: Tensor, distances: Tensor, block: Block) -> Tensor:
        sums = self._convolution(self._with_one(x), harmonics, distances, block)
        return self._received(sums, self._receive, block)

    def _with_one(self, x: Tensor) -> Tensor:
        return x if self._layer.density is None else pad(x, (0, 1), value=1.0)

    def _received(self, sums: list[Tensor], receive: list[FrozenLinear], block: Block) -> Tensor:
        messages = torch.cat([each(x, block) for x, each in zip(sums, receive, strict=False)], 1)
        return messages if self._layer.density is None else messages / (sums[-1] + 1)

    def _convolution_of(
        self, terms: list[Term], channels: list[int], weights: Callable[[Any, Tensor], list[Tensor]]
    ) -> FrozenConvolution:
        """The density is one more source, with a feature of one."""
        model, layer, count = self._model, self._layer, len(self._model.elements)
        modules = nn.ModuleList([model.basis, layer.radial])
        if layer.density is not None:
            modules.append(layer.density)
            terms = [*terms, Term(len(channels), terms[-1].target + 1, 0, np.ones((1, 1, 1)))]
            channels = [*channels, 1]

        def radial(modules: Any, distances: Tensor, kinds: Tensor) -> list[Tensor]:
            basis_of, network, *density = modules
            species = torch.arange(count, device="cpu")
            basis = basis_of(distances, species, kinds // count, kinds % count)
            return weights(network, basis) + [x(basis).square().tanh()[:, None] for x in density]

        kinds = one_kind(count)
        if model.basis.agnesi is not None or model.basis.soft is not None:
            one, other = torch.from_numpy(np.indices((count, count)))
            kinds = one.minimum(other) * count + one.maximum(other)
        dtype = model.embedding.dtype
        return FrozenConvolution(terms, channels, radial, modules, kinds, model.cutoff, dtype)


class FirstMessages(Messages):
    """The first features depend on the element alone, and the radial weights span few functions.

    So where a block has few elements, it sums each one's harmonics times those functions.
    """

    def __init__(self, model: Any, send: Tensor) -> None:
        super().__init__(model, model.layers[0])
        self._sent = (model.embedding / math.sqrt(len(model.elements))) @ send
        self._by_elements: dict[tuple[int, ...], Any] = {}

    def __call__(self, x: Tensor, harmonics: Tensor, distances: Tensor, block: Block) -> Tensor:
        elements, known = tuple(sorted({*block.counts, *block.sending})), self._by_elements
        if elements not in known and len(elements) <= _MOST_ELEMENTS and len(known) < _MOST_SETS:
            known[elements] = self._reduced(elements)
        if not (known.get(elements) and is_in_span(distances, self._model.cutoff)):
            return super().__call__(x, harmonics, distances, block)
        marks, convolution, receive = known[elements]
        sums = convolution(marks.index_select(0, block.source_species), harmonics, distances, block)
        moments = sums[0].view(len(block.species), harmonics.shape[1], -1)
        by_l = moments.split([2 * ell + 1 for ell in range(len(receive))], 1)
        return self._received([*by_l, *sums[1:]], receive, block)

    def _reduced(self, elements: tuple[int, ...]) -> Any:
        """Features that mark each element, their convolution and its maps. None if it is dearer."""
        directions, matrix = self._basis(elements)
        count, rank, channels = len(elements), directions.shape[1], self._sent.shape[1]
        if count * rank > channels:
            return None
        size = len(self._receive) ** 2
        coupling = np.eye(size * count).reshape(size, count, -1).transpose(1, 0, 2)

        def functions(network: Any, basis: Tensor) -> list[Tensor]:
            return [(network.unfinished(basis)[0] @ directions.to(basis.dtype))[:, None]]

        convolution = self._convolution_of([Term(0, 0, 0, coupling)], [rank], functions)
        marks = self._sent.new_zeros(len(self._sent), count, rank)
        marks[list(elements), range(count)] = 1
        weights = (directions.T @ matrix).to(marks.dtype).view(rank, -1, channels).unbind(1)
        receive = []
        for ell, (weight, linear) in enumerate(zip(weights, self._receive, strict=True)):
            # The coupling of a scalar with a harmonic is a number.
            factor = self._layer.convolution.couplings[ell].exact[ell**2, 0, 0, 0]
            by_element = (self._sent[list(elements), None] * weight).flatten(0, 1)
            receive.append(FrozenLinear(factor * by_element @ linear.matrices[0]))
        return self._with_one(marks.flatten(1)), convolution, receive

    @torch.no_grad()
    def _basis(self, elements: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """The directions in which the last hidden layer and its slope vary, and its matrix."""
        model = self._model
        modules: Any = copied(nn.ModuleList([model.basis, self._layer.radial])).double()
        basis_of, network = modules
        distances = torch.from_numpy(np.linspace(*span_of(model.cutoff), _SAMPLES))
        species, rows = torch.arange(len(model.elements), device="cpu"), []
        for pair in product(elements, repeat=2):
            ends = [species[each].expand(_SAMPLES) for each in pair]
            (values, matrix), (nearer, _) = (
                network.unfinished(basis_of(x, species, *ends))
                for x in (distances, distances - _STEP)
            )
            # As for a table: against the size there, and at least that of the outer half.
            sizes = values.norm(dim=1, keepdim=True)
            sizes = sizes.clamp(min=max(float(sizes[_SAMPLES // 2 :].max()), 1e-100))
            rows += [values / sizes, (values - nearer) / (_STEP * sizes)]
        samples = torch.cat(rows)
        directions = torch.linalg.svd(samples, full_matrices=False)[2].T
        left_out = (samples @ directions).square().flip(1).cumsum(1).amax(0).sqrt()
        rank = int((left_out > TABLE_SLOPE[model.embedding.dtype]).sum())
        # Up to a whole vector of the kernel costs nothing more, and lets sets share a kernel.
        return directions[:, : -(-max(rank, 1) // 8) * 8], matrix
