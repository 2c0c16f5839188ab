from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.padding import Padding, extended
from forcebench.errors import InputError
from forcebench.kernels.lookup import Lookup, has_tables, lookups

from ..layers.activations import Activation
from ..layers.constant import Constant
from ..layers.convolution import FilterConvolution
from ..layers.irreps import IrrepLinear
from ..layers.linear import TallLinear
from ..layers.pairs import PairVectors, pair_topology
from ..layers.potential import Potential, require_at_least
from ..layers.torchmd import EnergyHead, RadialBasis, cosine_envelope
from .tensors import PARTS, EmbeddingSum, Normalised, TensorProduct, orthonormal_basis

# A table holds the filters after their activation.
_ON_A_TABLE = FilterConvolution(PARTS)


class TensorNet(Potential):
    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 5.0,
        channels: int = 128,
        layers: int = 2,
        radial_functions: int = 32,
        *,
        group: str = "O(3)",
        radial_basis: str = "expnorm",
        trainable_basis: bool = False,
        activation: str = "silu",
    ) -> None:
        super().__init__(elements, cutoff)
        require_at_least(2, channels=channels)
        require_at_least(1, radial_functions=radial_functions)
        require_at_least(0, layers=layers)
        if group not in ("O(3)", "SO(3)"):
            raise InputError(f"unknown group {group!r}; choose from O(3), SO(3)")
        self.vectors = PairVectors()
        self.basis = RadialBasis(radial_basis, radial_functions, self.cutoff, trainable_basis)
        self.embedding = TensorEmbedding(len(elements), channels, radial_functions, activation)
        self.interactions = nn.ModuleList(
            Interaction(channels, radial_functions, activation, group) for _ in range(layers)
        )
        self.readout = nn.Sequential(
            nn.LayerNorm(3 * channels), nn.Linear(3 * channels, channels), Activation(activation)
        )
        self.head = EnergyHead(len(elements), channels, activation)

    def topology(self, batch: Batch) -> Topology:
        return _with_loops(self.species(batch), pair_topology(batch))

    def padded_topology(self, topology: Topology, padding: Padding) -> Topology:
        count = padding.bucket.edges // 2 + padding.atoms
        loops = {"is_loop": extended(topology["is_loop"], count, False)}
        return padding.of_atoms(topology, "species") | padding.of_pairs(topology, count) | loops

    def portable_topology(self, batch: Batch, pairs: Topology) -> Topology:
        return _with_loops(self.portable_species(batch), pairs)

    def radial_functions(self, distances: Tensor, kinds: None = None) -> Iterator[Tensor]:
        filters = self._filters(distances)
        yield next(filters)
        for interaction, each in zip(self.interactions, filters, strict=True):
            yield interaction.convolution.activation.plain(each)  # type: ignore[union-attr, operator]

    def _filters(self, distances: Tensor) -> Iterator[Tensor]:
        basis = self.basis(distances)
        for module in (self.embedding, *self.interactions):
            yield module.filter(basis).unflatten(1, (3, -1))

    def forward(self, batch: Batch) -> Tensor:
        topology = batch.topology(self)
        species, first, second = topology["species"], topology["first"], topology["second"]
        vectors = self.vectors(batch, first, second, topology["shifts"])
        # A loop's length is taken as 1 and then zeroed: the square root has no derivative at 0.
        loop = topology["is_loop"].to(vectors.dtype)
        divisors = (vectors.square().sum(-1) + loop).sqrt()
        distances = divisors * (1 - loop)
        directions = vectors * ((loop - 1) / divisors)[:, None]  # towards the first atom
        tabulated = has_tables(topology)
        filters = iter(lookups(topology, distances) if tabulated else self._filters(distances))
        # A pair acts in both directions, so a loop counts half in each.
        pairs = (cosine_envelope(distances, self.cutoff) * (1 - loop / 2), first, second)

        x = self.embedding(species, directions, next(filters), pairs)
        for interaction in self.interactions:
            x = interaction(x, next(filters), pairs)
        norms = torch.cat([part.sum(1) for part in x.square().split(PARTS, 1)], 1)
        return self.head(self.readout(norms), species, batch)


def _with_loops(species: Tensor, pairs: Topology) -> Topology:
    """Every atom is also its own neighbour, at distance zero; its periodic images are not."""
    atoms = torch.arange(species.shape[0], device=species.device)
    return {
        "species": species,
        "first": torch.cat([pairs["first"], atoms]),
        "second": torch.cat([pairs["second"], atoms]),
        "shifts": torch.cat([pairs["shifts"], pairs["shifts"].new_zeros(atoms.shape[0], 3)]),
        "is_loop": torch.cat([torch.zeros_like(pairs["first"]), torch.ones_like(atoms)]).bool(),
    }


class TensorEmbedding(nn.Module):
    def __init__(
        self, elements: int, channels: int, radial_functions: int, activation: str
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(elements, channels)
        self.pair = nn.Linear(2 * channels, channels)
        self.filter = TallLinear(radial_functions, 3 * channels)
        self.symmetric_basis = Constant(orthonormal_basis()[4:].T)
        self.sum = EmbeddingSum()
        self.gate = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, 2 * channels),
            Activation(activation),
            nn.Linear(2 * channels, 3 * channels),
            Activation(activation),
        )
        self.mix = IrrepLinear(PARTS, channels)

    def forward(
        self,
        species: Tensor,
        directions: Tensor,
        filters: Tensor | Lookup,
        pairs: tuple[Tensor, ...],
    ) -> Tensor:
        envelope, first, second = pairs
        # A linear map of two joined embeddings is a sum of two terms, each known per element.
        own, sent = (self.embedding.weight @ half.T for half in self.pair.weight.chunk(2, 1))
        terms = torch.stack([own + self.pair.bias, sent], 1).index_select(0, species)

        outer = (directions[:, :, None] * directions[:, None]).flatten(1)
        identity = torch.full_like(envelope, 3**0.5)[:, None]
        geometry = torch.cat([identity, 2**0.5 * directions, outer @ self.symmetric_basis.value], 1)
        x = self.sum(terms, filters, geometry * envelope[:, None], first, second)

        gates = self.gate(x.square().sum(1)).unflatten(1, (3, -1)).split(1, 1)
        parts = zip(self.mix(x).split(PARTS, 1), gates, strict=True)
        return torch.cat([part * gate for part, gate in parts], 1)


class Interaction(nn.Module):
    def __init__(self, channels: int, radial_functions: int, activation: str, group: str) -> None:
        super().__init__()
        self.filter = nn.Sequential(
            TallLinear(radial_functions, channels),
            Activation(activation),
            TallLinear(channels, 2 * channels),
            Activation(activation),
            TallLinear(2 * channels, 3 * channels),
        )
        self.normalised = Normalised()
        self.send = IrrepLinear(PARTS, channels)
        self.convolution = FilterConvolution(PARTS, activation)
        self.couple = TensorProduct(symmetric=group == "O(3)")
        self.update = IrrepLinear(PARTS, channels)
        self.square = TensorProduct(symmetric=False)

    def forward(self, x: Tensor, filters: Tensor | Lookup, pairs: tuple[Tensor, ...]) -> Tensor:
        x = self.normalised(x)
        sent = self.send(x)
        convolve = _ON_A_TABLE.native if isinstance(filters, Lookup) else self.convolution
        coupled = self.couple(sent, convolve(sent, filters, *pairs))
        change = self.update(self.normalised(coupled if self.couple.symmetric else 2 * coupled))
        return x + change + self.square(change, change)
