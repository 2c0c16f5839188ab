"""A package's own layers in simulation, around our convolution and the linear map after it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import groupby, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.modules import optimized_execution
from forcebench.core.declared import first_tensor
from forcebench.errors import InputError, Unsupported
from forcebench.frozen.layers import Block, Layers, Rows
from forcebench.integrations.common.known import require_known
from forcebench.kernels.neighbour_sum_source import Term
from forcebench.models.equivariant.layout import (
    Shape,
    join_blocks,
    merged,
    shapes_of,
    split_blocks,
    summed,
)
from forcebench.models.equivariant.paths import paths_of
from forcebench.models.layers.frozen import FrozenConvolution, FrozenLinear
from forcebench.models.mace import Harmonics
from forcebench.verify.precision import Widened

# What the package does up to the next convolution, with the mapped sums, kept rows and species.
Rest = Callable[[Tensor, Tensor, Tensor], Rows]


class PackageLayer:
    """`product` is e3nn's, and `radial(modules, distances, kinds)` gives its weights.

    `linear` is the equivariant map, with any bias, that takes the sums to `irreps`.
    """

    sends = keeps = 0
    following: "PackageLayer | None" = None

    def __init__(
        self,
        product: Any,
        harmonics: Any,
        radial: Callable[[Any, Tensor, Tensor], Tensor],
        modules: nn.Module,
        kinds: Tensor,
        cutoff: float,
        linear: Callable[[Tensor], Tensor],
        irreps: Any,
        rest: Rest,
    ) -> None:
        require_known(product)
        try:
            paths = paths_of(product)
        except InputError as error:
            raise Unsupported(str(error)) from None
        self._inputs, outputs = shapes_of(product.irreps_in1), shapes_of(product.irreps_out)
        order = sorted(range(len(paths)), key=lambda n: paths[n].target)
        if [(paths[n].target, paths[n].copies) for n in order] != [*enumerate([1] * len(outputs))]:
            raise Unsupported("each path of a convolution must have one block of its result")
        self._sources = sorted({path.source for path in paths})
        # Neighbours with as many components lie in e3nn's layout as one wider block does.
        runs = groupby(order, lambda n: paths[n].coupling.shape[2])
        terms = [
            Term(self._sources.index(path.source), target, path.harmonics.start, path.coupling)
            for target, (_, run) in enumerate(runs)
            for path in map(paths.__getitem__, run)
        ]

        def by_source(modules: Any, distances: Tensor, kinds: Tensor) -> list[Tensor]:
            with Widened() if distances.dtype == torch.float64 else nullcontext():
                weights = radial(modules, distances, kinds)
            parts = weights.split([self._inputs[path.source].channels for path in paths], 1)
            places = ([n for n in order if paths[n].source == source] for source in self._sources)
            return [torch.stack([parts[n] for n in each], 1) for each in places]

        channels = [self._inputs[source].channels for source in self._sources]
        dtype = first_tensor(modules[-1]).dtype  # type: ignore[index]
        self._convolution = FrozenConvolution(
            terms, channels, by_source, modules, kinds, cutoff, dtype
        )
        self._harmonics, self.rest, self.width = _fastest(harmonics), rest, irreps.dim
        self._linear = _MeasuredLinear(linear, merged(outputs), shapes_of(irreps), dtype)

    def laid_out(self, features: Tensor) -> Tensor:
        """With the channels last, as its convolution reads them."""
        blocks = split_blocks(features, self._inputs)
        return torch.cat([blocks[source].flatten(1) for source in self._sources], 1)

    def __call__(self, sent: Tensor, kept: Tensor, vectors: Tensor, block: Block) -> Rows:
        distances = torch.linalg.vector_norm(vectors, dim=1)
        # TorchScript would profile and compile again for the sizes of each block.
        with optimized_execution(False):
            sums = self._convolution(sent, self._harmonics(vectors, distances), distances, block)
            rows = self.rest(self._linear(sums, block), kept, block.species)
        if self.following is None or rows.sent is None:
            return rows
        return rows._replace(sent=self.following.laid_out(rows.sent))


class _MeasuredLinear:
    """Reads the wide sums as the kernel wrote them. Turning them into e3nn's layout costs more."""

    def __init__(
        self,
        linear: Callable[[Tensor], Tensor],
        inputs: list[Shape],
        outputs: list[Shape],
        dtype: torch.dtype,
    ) -> None:
        self._outputs, self._maps = outputs, list[tuple[int, int, FrozenLinear]]()
        for place, (components, channels) in enumerate(inputs):
            # A row for each channel's first component, and a last one of zeros.
            units = [
                torch.zeros(channels + 1, *shape, dtype=dtype, device="cpu") for shape in inputs
            ]
            units[place][:, 0].fill_diagonal_(1)
            with optimized_execution(False):
                found = linear(join_blocks(units))
            self._bias = found[-1]
            self._maps += [
                (place, target, FrozenLinear(x[:, 0]))
                for target, x in enumerate(split_blocks(found[:-1] - self._bias, outputs))
                if x.shape[1] == components and x.any()
            ]

    def __call__(self, sums: list[Tensor], block: Block) -> Tensor:
        terms: list[list[Tensor]] = [[] for _ in self._outputs]
        for place, target, linear in self._maps:
            terms[target].append(linear(sums[place], block))
        return join_blocks(summed(terms, self._outputs, sums[0])) + self._bias


def chained(layers: Sequence[PackageLayer], sent: Tensor, kept: Tensor) -> Layers:
    """`sent` and `kept` are the first layer's, by species and in e3nn's layout."""
    result = Layers(layers, layers[0].laid_out(sent), kept, sent.new_zeros(len(sent)))
    species = torch.arange(len(sent), device="cpu")
    for layer, following in pairwise(layers):
        with optimized_execution(False):
            made: Any = layer.rest(sent.new_zeros(len(sent), layer.width), kept, species)
        layer.following, kept = following, made.kept
        layer.sends, layer.keeps = following.laid_out(made.sent).shape[1], kept.shape[1]
    return result


def _fastest(harmonics: Any) -> Callable[[Tensor, Tensor], Tensor]:
    """Our kernel, for e3nn's usual harmonics."""
    ells = list(harmonics.irreps_out.ls)
    is_usual = harmonics.normalize and harmonics.normalization == "component"
    if not (is_usual and ells == list(range(len(ells)))):
        return lambda vectors, _: harmonics(vectors)
    kernel = Harmonics(ells[-1]).native
    return lambda vectors, distances: kernel(vectors / distances[:, None])
