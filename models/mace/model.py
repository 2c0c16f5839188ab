import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.padding import Padding
from forcebench.errors import InputError
from forcebench.frozen.layers import Layers
from forcebench.kernels import gpu
from forcebench.kernels.lookup import Lookup, has_tables, lookups

from ..layers.blocks import blocks_for_any, blocks_of_one_shape, sort_into_blocks
from ..layers.irreps import WIDE, IrrepLinear
from ..layers.linear import GroupedProduct, TallProduct
from ..layers.pairs import PairVectors, both_directions, lengths, pair_topology
from ..layers.potential import Potential, require_at_least, sum_per_structure, sum_rows
from .contraction import SymmetricContraction
from .convolution import TensorConvolution
from .couplings import Couplings
from .frozen import frozen_layers
from .harmonics import Harmonics
from .radial import BesselBasis, NormalisedNetwork, Repulsion

T = TypeVar("T")
Weights = Tensor | Sequence[Tensor | Lookup]


class Parts(NamedTuple):
    """By atom, before the scale and shift."""

    features: list[Tensor]  # of each layer
    readouts: list[Tensor]
    repulsion: Tensor | None


class MACE(Potential):
    """`correlation`, `residual`, `density` and `neighbours` take one value, or one per layer.

    A layer divides its messages by `neighbours` or, with `density`, by a learnt count of them. The
    default is about the square root of a liquid's count, which lets the cubic terms matter.
    """

    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 5.0,
        channels: int = 128,
        hidden_l: int = 1,
        max_l: int = 3,
        correlation: int | Sequence[int] = 3,
        layers: int = 2,
        radial_functions: int = 8,
        radial_hidden: Sequence[int] = (64, 64, 64),
        *,
        residual: bool | Sequence[bool] = True,
        density: bool | Sequence[bool] = False,
        neighbours: float | Sequence[float] = 8.0,
        readout_hidden: int = 16,
        envelope_power: int = 5,
        agnesi: Sequence[float] | None = None,
        soft: float | None = None,
        repulsion: bool = False,
        radii: Sequence[float] = (),
        couplings: Couplings | None = None,
    ) -> None:
        super().__init__(elements, cutoff)
        count = len(elements)
        if layers < 1 or not 0 <= hidden_l <= max_l:
            raise InputError(
                f"MACE needs layers >= 1 and 0 <= hidden_l <= max_l, not layers = {layers}, "
                f"hidden_l = {hidden_l} and max_l = {max_l}"
            )
        require_at_least(1, channels=channels, correlation=correlation)
        require_at_least(1, radial_functions=radial_functions, radial_hidden=radial_hidden)
        require_at_least(1, readout_hidden=readout_hidden, envelope_power=envelope_power)
        if min(neighbours if isinstance(neighbours, Sequence) else [neighbours], default=1) <= 0:
            raise InputError(f"neighbours must be positive, not {neighbours}")
        if agnesi is not None and len(agnesi) != 3:
            raise InputError(f"agnesi must be the three numbers (a, q, p), not {list(agnesi)}")
        if agnesi is not None and soft is not None:
            raise InputError("agnesi and soft both transform the distance: give one of them")
        if (agnesi is not None or soft is not None or repulsion) and len(radii) != count:
            raise InputError(
                f"soft, agnesi and repulsion need {count} covalent radii, not {len(radii)}"
            )
        couplings = couplings or Couplings()
        self.vectors = PairVectors()
        self.harmonics = Harmonics(max_l)
        self.basis = BesselBasis(radial_functions, self.cutoff, envelope_power, agnesi, soft, radii)
        self.repulsion = Repulsion(elements, radii, envelope_power) if repulsion else None
        self.embedding = nn.Parameter(torch.randn(count, channels))
        self.layers = nn.ModuleList()
        self.readouts = nn.ModuleList()
        for layer in range(layers):
            last = layer == layers - 1
            self.layers.append(
                Layer(
                    count,
                    channels,
                    (hidden_l if layer else 0, max_l, 0 if last else hidden_l),
                    [radial_functions, *radial_hidden],
                    _of_layer("correlation", correlation, layer, layers),
                    _of_layer("residual", residual, layer, layers),
                    _of_layer("density", density, layer, layers),
                    _of_layer("neighbours", neighbours, layer, layers),
                    couplings,
                )
            )
            widths = [channels, readout_hidden, 1] if last and layer else [channels, 1]
            self.readouts.append(NormalisedNetwork(widths, couplings.silu_norm))
        self.scale = nn.Buffer(torch.tensor(1.0))
        self.shift = nn.Buffer(torch.tensor(0.0))
        self.references = nn.Buffer(torch.zeros(count))

    def topology(self, batch: Batch) -> Topology:
        species = self.species(batch)
        return {"species": species, **pair_topology(batch), **sort_into_blocks(species)._asdict()}

    def padded_topology(self, topology: Topology, padding: Padding) -> Topology:
        atoms = padding.of_atoms(topology, "species", "head")
        blocks = blocks_of_one_shape(atoms["species"], len(self.elements))
        return atoms | padding.of_pairs(topology) | blocks._asdict()

    def portable_topology(self, batch: Batch, pairs: Topology) -> Topology:
        species = self.portable_species(batch)
        return {
            "species": species,
            **pairs,
            **blocks_for_any(species, len(self.elements))._asdict(),
        }

    def radial_kinds(self, topology: Topology) -> Tensor | None:
        """The pairs of elements, where the basis depends on them."""
        if self.basis.agnesi is None and self.basis.soft is None:
            return None
        one, other = (topology["species"][topology[end]] for end in ("first", "second"))
        return torch.minimum(one, other) * len(self.elements) + torch.maximum(one, other)

    def radial_functions(
        self, distances: Tensor, kinds: Tensor | None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        count = len(self.elements)
        species = torch.arange(count, device=distances.device)
        ends = (None, None) if kinds is None else (kinds // count, kinds % count)
        basis = self.basis(distances, species, *ends)
        for layer in self._layers:
            yield from layer.radial_factors(basis)

    @property
    def _layers(self) -> list["Layer"]:
        return cast(list[Layer], list(self.layers))

    def layers_for_simulation(self) -> Layers:
        return frozen_layers(self)

    def forward(self, batch: Batch) -> Tensor:
        topology = batch.topology(self)
        _, readouts, repulsion = self.parts(batch, topology)
        energies = sum(readouts).squeeze(1)  # type: ignore[union-attr]
        energies = energies if repulsion is None else energies + repulsion
        total = self.scale * energies + self.shift + self.references[topology["species"]]
        return sum_per_structure(total, batch)

    def parts(self, batch: Batch, topology: Topology) -> Parts:
        species, first, second = topology["species"], topology["first"], topology["second"]
        vectors = self.vectors(batch, first, second, topology["shifts"])
        distances = lengths(vectors)
        harmonics = self.harmonics(vectors / -distances[:, None])  # from sender to receiver
        tabulated, basis = has_tables(topology), None
        if not tabulated or any(layer.density is not None for layer in self.layers):
            basis = self.basis(distances, species, first, second)
        weights: Iterable[Weights]
        if tabulated:
            found = iter(lookups(topology, distances, self.radial_kinds(topology)))
            weights = [[next(found) for _ in x.widths] for x in self._layers]
        else:
            weights = (layer.weights(cast(Tensor, basis)) for layer in self._layers)

        x = (self.embedding / math.sqrt(len(self.elements))).index_select(0, species)[:, None]
        features, readouts, repulsion = [], [], None
        for layer, readout, each in zip(self.layers, self.readouts, weights, strict=True):
            x = layer(x, harmonics, each, basis, topology)
            features.append(x)
            readouts.append(readout(x[:, 0]))
        if self.repulsion is not None:
            halves = self.repulsion(distances, species, first, second) / 2
            receivers, _ = both_directions(first, second)
            repulsion = sum_rows(torch.cat([halves, halves]), receivers, species.shape[0])
        return Parts(features, readouts, repulsion)


def _of_layer(name: str, values: T | Sequence[T], layer: int, layers: int) -> T:
    if not isinstance(values, Sequence):
        return values
    if len(values) != layers:
        raise InputError(f"{name} needs one value or {layers}, one per layer, not {list(values)}")
    return values[layer]


def _sizes(highest_l: int) -> list[int]:
    return [2 * ell + 1 for ell in range(highest_l + 1)]


class Layer(nn.Module):
    """An interaction and its product. `ells` is the highest l of input, messages and output."""

    def __init__(
        self,
        elements: int,
        channels: int,
        ells: tuple[int, int, int],
        radial_widths: list[int],
        correlation: int,
        residual: bool,
        density: bool,
        neighbours: float,
        couplings: Couplings,
    ) -> None:
        super().__init__()
        in_l, max_l, out_l = ells
        self.residual, self.neighbours = residual, float(neighbours)
        self.send = IrrepLinear(_sizes(in_l), channels, channels**-0.5)
        self.convolution = TensorConvolution(in_l, max_l, couplings)
        paths = self.convolution.path_counts
        widths = [*radial_widths, sum(paths) * channels]
        self.radial = NormalisedNetwork(widths, couplings.silu_norm)
        parts = self.convolution.parts(channels)
        self.channels, self.widths = channels, [sum(paths[n] for n in x) * channels for x in parts]
        self.product = TallProduct()
        self.receive = nn.ParameterList(torch.randn(n * channels, channels) for n in paths)
        self.density = NormalisedNetwork([radial_widths[0], 1], 1.0) if density else None
        self.skip = ElementMix(elements, channels, min(in_l, out_l) if residual else max_l)
        self.contraction = SymmetricContraction(
            elements, channels, max_l, out_l, correlation, couplings
        )
        self.update = IrrepLinear(_sizes(out_l), channels, channels**-0.5)

    def radial_factors(self, basis: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each part of the convolution, two matrices whose product is its weights."""
        hidden, matrix = self.radial.unfinished(basis)
        return [(hidden, columns) for columns in matrix.split(self.widths, 1)]

    def weights(self, basis: Tensor) -> Weights:
        shape = -1, self.channels
        if not self.convolution.use_native or gpu.serves(basis):
            return self.radial(basis).unflatten(1, shape)
        return [self.product(*each).unflatten(1, shape) for each in self.radial_factors(basis)]

    def forward(
        self,
        x: Tensor,
        harmonics: Tensor,
        weights: Weights,
        basis: Tensor | None,
        topology: Topology,
    ) -> Tensor:
        first, second = topology["first"], topology["second"]
        sums = self.convolution(self.send(x), harmonics, weights, first, second)
        divisor = self.neighbours if self.density is None else 1.0
        scaled = (w / (divisor * math.sqrt(w.shape[0])) for w in self.receive)
        product = self.product if self.channels >= WIDE else torch.mm
        received = (
            product(part.flatten(0, 1), w).unflatten(0, part.shape[:2])
            for part, w in zip(sums, scaled, strict=True)
        )
        messages = torch.cat(list(received), 1)
        if self.density is not None:
            counts = torch.tanh(self.density(basis).square())
            counts = sum_rows(counts, first, x.shape[0]).index_add(0, second, counts)
            messages = messages / (counts[:, None] + 1)
        if not self.residual:
            messages = self.skip(messages, topology)
        y = self.update(self.contraction(messages, topology["species"]))
        if not self.residual:
            return y
        kept = self.skip(x, topology)
        return y + nn.functional.pad(kept, (0, 0, 0, y.shape[1] - kept.shape[1]))


class ElementMix(nn.Module):
    """A linear map over channels for each l up to `highest_l`, with each element's own weights."""

    def __init__(self, elements: int, channels: int, highest_l: int) -> None:
        super().__init__()
        self.sizes = _sizes(highest_l)
        self.scale = (elements * channels) ** -0.5
        self.weight = nn.Parameter(torch.randn(highest_l + 1, elements, channels, channels))
        self.product = GroupedProduct()

    def forward(self, x: Tensor, topology: Topology) -> Tensor:
        rows, group, slot = topology["rows"], topology["group"], topology["slot"]
        # For `by_group` a block costs nothing, and padding does.
        if self.product.use_native and not gpu.serves(x):
            order = slot.argsort()
            rows, group, slot = order[:, None], topology["species"][order], order.argsort()
        if (size := sum(self.sizes)) < x.shape[1]:
            x = x[:, :size]
        mixed = []
        for part, weight in zip(x.split(self.sizes, 1), self.weight.unbind(), strict=True):
            blocks = part.index_select(0, rows.flatten()).unflatten(0, rows.shape).flatten(1, 2)
            mixed.append(self.product(blocks, weight, group).view(-1, *part.shape[1:]))
        return torch.cat(mixed, 1).index_select(0, slot) * self.scale
