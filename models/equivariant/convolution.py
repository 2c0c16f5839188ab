"""The gather, tensor product and sum over neighbours of any e3nn model."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.errors import InputError
from forcebench.kernels.fusable import Fusable, hot_spots
from forcebench.kernels.lookup import Lookup
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from ..layers.constant import Constant, Constants
from ..layers.potential import sum_rows
from .layout import join_blocks, shapes_of, split_blocks, summed, width
from .paths import Path, paths_of


class Convolution(nn.Module):
    """Each atom's sum of `tensor_product(x[senders], harmonics, weights)`, in e3nn's layout.

    `tensor_product` is an e3nn `TensorProduct` of `uvu` instructions, with `shared_weights=False`.
    It is read once, and not kept. The strategy decides whether the kernels run, unless `native`
    asks for them in every call.
    """

    def __init__(self, tensor_product: Any, native: bool = False) -> None:
        super().__init__()
        paths = paths_of(tensor_product)
        self.inputs = shapes_of(tensor_product.irreps_in1)
        self.outputs = shapes_of(tensor_product.irreps_out)
        self.harmonics: int = tensor_product.irreps_in2.dim
        self.weight_numel: int = tensor_product.weight_numel
        self._weights = [(path.source, self.inputs[path.source][1], path.copies) for path in paths]
        # A kernel has one number of channels. Small ones also build sooner, and spill less.
        self._sources = sorted({path.source for path in paths})
        self.kernels = nn.ModuleList(
            PathsOfBlock([path for path in paths if path.source == source], self.harmonics)
            for source in self._sources
        )
        for kernel in hot_spots(self):
            kernel.use_native = native

    def forward(
        self, x: Tensor, harmonics: Tensor, weights: Tensor, senders: Tensor, receivers: Tensor
    ) -> Tensor:
        edges = senders.shape[0]
        for name, given, shape in (
            ("x", x, (x.shape[0], width(self.inputs))),
            ("harmonics", harmonics, (edges, self.harmonics)),
            ("weights", weights, (edges, self.weight_numel)),
            ("senders", senders, (edges,)),
            ("receivers", receivers, (edges,)),
        ):
            if given.shape != shape:
                raise InputError(f"{name} must have shape {shape}, not {tuple(given.shape)}")
        blocks, sorted_weights = split_blocks(x, self.inputs), self.by_kernel(weights)
        return join_blocks(
            self.on_blocks(blocks, harmonics, sorted_weights, senders, receivers, x.shape[0])
        )

    def by_kernel(self, weights: Tensor) -> list[Tensor]:
        """The columns that each kernel reads, with the channels last."""
        parts = weights.split([channels * copies for _, channels, copies in self._weights], -1)
        columns: dict[int, list[Tensor]] = {source: [] for source in self._sources}
        for part, (source, channels, copies) in zip(parts, self._weights, strict=True):
            turned = part.unflatten(-1, (channels, copies)).mT.flatten(-2) if copies > 1 else part
            columns[source].append(turned)
        return [torch.cat(each, -1) for each in columns.values()]

    def on_blocks(
        self,
        blocks: Sequence[Tensor],
        harmonics: Tensor,
        weights: Sequence[Tensor | Lookup],
        senders: Tensor,
        receivers: Tensor,
        rows: int,
    ) -> list[Tensor]:
        terms: list[list[Tensor]] = [[] for _ in self.outputs]
        for kernel, source, weight in zip(self.kernels, self._sources, weights, strict=True):
            if isinstance(weight, Tensor):
                channels = self.inputs[source].channels
                weight = weight.unflatten(1, (weight.shape[1] // channels, channels))
            sums = kernel(blocks[source], harmonics, weight, senders, receivers, rows)
            for target, total in zip(cast(PathsOfBlock, kernel).targets, sums, strict=True):
                terms[target].append(total)
        return summed(terms, self.outputs, harmonics.new_empty(rows, 0))


class PathsOfBlock(Fusable):
    """The paths that start from one block. `weights` is (edges, paths and copies, channels)."""

    def __init__(self, paths: list[Path], harmonics: int) -> None:
        super().__init__()
        self.targets = sorted({path.target for path in paths})
        self.couplings, self.harmonics = Constants(), harmonics
        self.ends: list[tuple[int, int]] = []  # the first harmonic, and the place among `targets`
        for path in paths:
            for start in range(path.harmonics.start, path.harmonics.stop, path.coupling.shape[1]):
                self.couplings.append(Constant(path.coupling.transpose(2, 0, 1)))
                self.ends.append((start, self.targets.index(path.target)))

    def plain(
        self, x: Tensor, y: Tensor, weights: Tensor, senders: Tensor, receivers: Tensor, rows: int
    ) -> list[Tensor]:
        sent, messages = x.index_select(0, senders), dict[int, Tensor]()
        for coupling, (start, target), weight in zip(
            self.couplings, self.ends, weights.split(1, 1), strict=True
        ):
            matrices = torch.inner(y.narrow(1, start, coupling.exact.shape[2]), coupling.value)
            messages[target] = messages.get(target, 0) + (matrices @ sent) * weight
        return [sum_rows(messages[target], receivers, rows) for target in sorted(messages)]

    def native(
        self, x: Tensor, y: Tensor, weights: Tensor, senders: Tensor, receivers: Tensor, rows: int
    ) -> list[Tensor]:
        return run(self.program, [x, y, weights], [senders, receivers], [rows] * len(self.targets))

    def describe(self, formula: Formula) -> None:
        sender, receiver = formula.index(), formula.index()
        couplings = [coupling.exact for coupling in self.couplings]
        x = formula.input(couplings[0].shape[1])[sender]
        y = formula.input(self.harmonics, channelled=False)[OWN_ROW]
        weights = formula.input(len(couplings))[OWN_ROW]
        sizes = {end[1]: len(c) for end, c in zip(self.ends, couplings, strict=True)}
        outputs = [formula.output(sizes[target]) for target in sorted(sizes)]
        for coupling, (start, target), weight in zip(couplings, self.ends, weights, strict=True):
            matrix = coupling @ y[start : start + coupling.shape[2]]
            fewer_results = len(matrix) < len(x)
            message = (matrix @ x) * weight if fewer_results else matrix @ (x * weight)
            formula.add(outputs[target], receiver, np.asarray(message))
