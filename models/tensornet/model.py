from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.padding import Padding, extended
from forcebench.errors import InputError
from forcebench.frozen.layers import Layers
from forcebench.kernels.lookup import Lookup, has_tables, lookups

from ..layers.activations import Activation
from ..layers.constant import Constant
from ..layers.convolution import FilterConvolution
from ..layers.irreps import IrrepLinear
from ..layers.linear import TallLinear, factored
from ..layers.pairs import PairVectors, pair_topology
from ..layers.potential import MANY_ATOMS, Potential, require_at_least
from ..layers.torchmd import EnergyHead, RadialBasis, cosine_envelope
from .frozen import frozen_layers
from .tensors import PARTS, Coupling, EmbeddingSum, Gated, Residual, SquaredNorms, orthonormal_basis


class TensorNet(Potential):
    atoms_for_layers = MANY_ATOMS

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
        # An interaction takes normalised tensors, from the last kernel of the step before it.
        sizes = channels, radial_functions, activation
        self.embedding = TensorEmbedding(len(elements), *sizes, normalise=layers > 0)
        self.interactions = nn.ModuleList(
            Interaction(*sizes, group, normalise=index + 1 < layers) for index in range(layers)
        )
        self.norms = SquaredNorms()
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

    def radial_functions(
        self, distances: Tensor, kinds: None = None
    ) -> Iterator[Tensor | tuple[Tensor, Tensor]]:
        """Before the activation, so that the last and widest layer acts on the coefficients."""
        basis = self.basis(distances)
        for module in (self.embedding, *self.interactions):
            yield factored(module.filter, basis)

    def _filters(self, distances: Tensor) -> Iterator[Tensor]:
        basis = self.basis(distances)
        for module in (self.embedding, *self.interactions):
            yield module.filter(basis).unflatten(1, (3, -1))

    def layers_for_simulation(self) -> Layers:
        return frozen_layers(self)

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
        return self.head(self.readout(self.norms(x).flatten(1)), species, batch)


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
        self, elements: int, channels: int, radial_functions: int, activation: str, normalise: bool
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(elements, channels)
        self.pair = nn.Linear(2 * channels, channels)
        self.filter = TallLinear(radial_functions, 3 * channels)
        self.symmetric_basis = Constant(orthonormal_basis()[4:].T)
        self.sum, self.norms = EmbeddingSum(), SquaredNorms()
        self.gate = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, 2 * channels),
            Activation(activation),
            nn.Linear(2 * channels, 3 * channels),
            Activation(activation),
        )
        self.mix, self.gated = IrrepLinear(PARTS, channels), Gated(normalise)

    def forward(
        self,
        species: Tensor,
        directions: Tensor,
        filters: Tensor | Lookup,
        pairs: tuple[Tensor, ...],
    ) -> Tensor:
        envelope, first, second = pairs
        terms, geometry = self.terms().index_select(0, species), self.geometry(directions)
        return self.finished(self.sum(terms, filters, geometry * envelope[:, None], first, second))

    def terms(self) -> Tensor:
        """A linear map of two joined embeddings is a sum of two terms, each known per element."""
        own, sent = (self.embedding.weight @ half.T for half in self.pair.weight.chunk(2, 1))
        return torch.stack([own + self.pair.bias, sent], 1)

    def geometry(self, directions: Tensor) -> Tensor:
        outer = (directions[:, :, None] * directions[:, None]).flatten(1)
        identity = torch.full_like(directions[:, :1], 3**0.5)
        return torch.cat([identity, 2**0.5 * directions, outer @ self.symmetric_basis.value], 1)

    def finished(self, x: Tensor) -> Tensor:
        return self.gated(self.mix(x), self.gate(self.norms(x).sum(1)).unflatten(1, (3, -1)))


class Interaction(nn.Module):
    def __init__(
        self, channels: int, radial_functions: int, activation: str, group: str, normalise: bool
    ) -> None:
        super().__init__()
        self.filter = nn.Sequential(
            TallLinear(radial_functions, channels),
            Activation(activation),
            TallLinear(channels, 2 * channels),
            Activation(activation),
            TallLinear(2 * channels, 3 * channels),
        )
        self.send = IrrepLinear(PARTS, channels)
        self.convolution = FilterConvolution(PARTS, activation)
        self.couple = Coupling(symmetric=group == "O(3)")
        self.update = IrrepLinear(PARTS, channels)
        self.residual = Residual(normalise)

    def forward(self, x: Tensor, filters: Tensor | Lookup, pairs: tuple[Tensor, ...]) -> Tensor:
        sent = self.send(x)
        return self.finished(x, sent, self.convolution(sent, filters, *pairs))

    def finished(self, x: Tensor, sent: Tensor, received: Tensor) -> Tensor:
        return self.residual(x, self.update(self.couple(sent, received)))
