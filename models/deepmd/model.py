import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from forcebench._torch.dispatch import is_traced, is_transformed
from forcebench.core.batch import Batch, Topology
from forcebench.core.padding import Padding
from forcebench.errors import InputError
from forcebench.frozen.layers import Layers
from forcebench.kernels.lookup import has_tables, lookups

from ..layers.blocks import Blocks, blocks_for_any, blocks_of_one_shape, sort_into_blocks
from ..layers.pairs import PairVectors, polynomial_switch
from ..layers.potential import MANY_ATOMS, Potential, require_at_least, sum_per_structure, sum_rows
from .environment import Environments, environment_rows, padded_rows, rows_for_any_elements
from .frozen import FrozenDeepPot
from .network import ElementLinear, ElementNetworks
from .sums import EnvironmentSum, sums_on_a_table

# Neighbour slots per Å^3 if none are given: the 138 within 6 Å of DeePMD's model of water.
_SLOT_DENSITY = 0.1525
# Of the cutoff: the table's variable stays below its last piece, which has no slope.
_REACH = 0.999


class DeepPot(Potential):
    """`slots` is DeePMD's `sel`; `mean` and `std` are its statistics, by centre and neighbour.

    Beyond `slots`, DeePMD-kit drops neighbours and this keeps them. `within_slots` refuses that.
    """

    atoms_for_layers = MANY_ATOMS

    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 6.0,
        smooth_from: float = 0.5,
        embedding: Sequence[int] = (25, 50, 100),
        axis: int = 16,
        fitting: Sequence[int] = (240, 240, 240),
        *,
        slots: Sequence[int] | None = None,
        within_slots: bool = False,
        one_side: bool = True,
        embedding_time_steps: bool = False,
        fitting_time_steps: bool = True,
        embedding_activation: str = "tanh",
        fitting_activation: str = "tanh",
    ) -> None:
        super().__init__(elements, cutoff)
        count = len(elements)
        if not 0 <= smooth_from < cutoff:
            raise InputError(f"smooth_from must lie in [0, cutoff = {cutoff}), not {smooth_from}")
        require_at_least(1, embedding=embedding, axis=axis, fitting=fitting)
        if not embedding or axis > embedding[-1]:
            raise InputError(f"axis = {axis} exceeds the last embedding width of {list(embedding)}")
        if slots is None:
            slots = [math.ceil(_SLOT_DENSITY * 4 / 3 * math.pi * cutoff**3 / count)] * count
        if len(slots) != count:
            raise InputError(f"slots needs one number for each of {count} elements, not {slots}")
        if min(slots) < 0 or not sum(slots):
            raise InputError(f"slots must be counts, and not all zero, but are {list(slots)}")
        self.smooth_from, self.axis, self.one_side = smooth_from, axis, one_side
        self.slots, self.within_slots = tuple(slots), within_slots
        # Typical of a liquid, so that the networks work in their sensitive range.
        self.mean = nn.Buffer(torch.tensor([0.05, 0, 0, 0]).repeat(count, count, 1))
        self.std = nn.Buffer(torch.tensor([0.13, 0.08, 0.08, 0.08]).repeat(count, count, 1))
        self.references = nn.Buffer(torch.zeros(count))

        self.vectors, self.environments = PairVectors(), Environments()
        self.embedding = ElementNetworks(
            count if one_side else count**2,
            [1, *embedding],
            embedding_activation,
            embedding_time_steps,
        )
        self.contraction = EnvironmentSum(self.embedding.finish)
        widths = [embedding[-1] * axis, *fitting]
        self.fitting = ElementNetworks(count, widths, fitting_activation, fitting_time_steps)
        self.output = ElementLinear(count, widths[-1], 1)

    @property
    def most_neighbours(self) -> dict[int, int]:
        return dict(zip(self.elements, self.slots, strict=True)) if self.within_slots else {}

    def topology(self, batch: Batch) -> Topology:
        species = self.species(batch)
        rows = environment_rows(batch, species, species.new_tensor(self.slots), self.one_side)
        return rows | _atom_topology(species, sort_into_blocks(species))

    def directed_rows(self, batch: Batch) -> Topology:
        """In place of those of `topology`, for a gradient in each edge's own vector."""
        species = self.species(batch)
        slots = species.new_tensor(self.slots)
        return environment_rows(batch, species, slots, self.one_side, mirrored=False)

    def padded_topology(self, topology: Topology, padding: Padding) -> Topology:
        species, count = padding.of_atoms(topology, "species")["species"], len(self.elements)
        rows = padded_rows(topology, padding, count if self.one_side else count**2)
        return rows | _atom_topology(species, blocks_of_one_shape(species, count))

    def portable_topology(self, batch: Batch, pairs: Topology) -> Topology:
        species = self.portable_species(batch)
        rows = rows_for_any_elements(pairs, species, self.slots, self.one_side)
        return rows | _atom_topology(species, blocks_for_any(species, len(self.elements)))

    def radial_kinds(self, topology: Topology) -> Tensor:
        return topology["kind"].flatten()

    def radial_variable(self, distances: Tensor) -> Tensor:
        return self._variable(self._strength(distances))

    def _variable(self, strength: Tensor) -> Tensor:
        """Much like the distance, but the embedding has no kink in it where the switch starts."""
        return _REACH * self.cutoff / (1 + self.cutoff * strength)

    def radial_functions(self, variable: Tensor, kinds: Tensor) -> Iterator[Tensor]:
        """Its values come in one run of equal length for each of the sorted `kinds`."""
        present = kinds.unique_consecutive()
        mean, std = (table.flatten(0, 1)[present, None, :1] for table in (self.mean, self.std))
        strength = _REACH / variable - 1 / self.cutoff
        seen = (strength.view(len(present), -1, 1) - mean) / std
        network = present % len(self.elements) if self.one_side else present
        yield self.embedding(seen, network).flatten(0, 1)

    def _strength(self, distances: Tensor) -> Tensor:
        return polynomial_switch(distances, self.smooth_from, self.cutoff) / distances

    def layers_for_simulation(self) -> Layers:
        layer = FrozenDeepPot(self)
        ones = self.references.new_ones(len(self.elements), layer.channels)
        return Layers([layer], ones, ones[:, :0], self.references)

    def forward(self, batch: Batch) -> Tensor:
        topology = batch.topology(self)
        references = self.references[topology["species"]]
        return sum_per_structure(self.learnt_energies(batch, topology) + references, batch)

    def learnt_energies(self, batch: Batch, topology: Topology) -> Tensor:
        """Of each atom, without its element's reference."""
        atoms, network = topology["atoms"], topology["atom_species"]
        sums = self._environment_sums(batch, topology)
        descriptors = (sums.mT @ sums[:, :, : self.axis]).flatten(1).unflatten(0, atoms.shape)
        energies = self.output(self.fitting(descriptors, network), network).flatten()
        return energies.index_select(0, topology["atom_slot"])

    def _environment_sums(self, batch: Batch, topology: Topology) -> Tensor:
        """Of the atoms in their blocks."""
        centre, neighbour, kind, is_real, weight, mirror = (
            topology[name].flatten()
            for name in ("centre", "neighbour", "kind", "is_real", "weight", "mirror")
        )
        vectors = self.vectors(batch, centre, neighbour, topology["shifts"].flatten(0, 1))
        distances = torch.where(is_real, vectors.square().sum(-1), 4 * self.cutoff**2).sqrt()
        strength = self._strength(distances)
        counts = torch.stack([weight.to(vectors.dtype), mirror.to(vectors.dtype)], 1)
        statistics = torch.cat([self.mean, self.std], 2).flatten(0, 1)
        seen, environments = self.environments(
            vectors,
            distances[:, None],
            strength[:, None],
            counts / sum(self.slots),
            statistics,
            kind,
        )
        atoms = batch.numbers.shape[0]
        if has_tables(topology):
            (table,) = lookups(topology, self._variable(strength), kind)
            sums = sums_on_a_table(table, environments, topology, len(self.elements))
        else:
            blocks = seen.unflatten(0, topology["centre"].shape)
            embedding = self.embedding.unfinished(blocks, topology["network"])
            sums = self.contraction(embedding, environments, centre, neighbour, atoms)
            sums = sums.index_select(0, topology["atoms"].flatten())
        if self.within_slots:
            kinds, near = kind % len(self.slots), distances < self.cutoff
            rows = torch.cat([end * len(self.slots) + kinds for end in (centre, neighbour)])
            uses = torch.cat([near * weight, near * mirror.long()])
            filled = sum_rows(uses, rows, atoms * len(self.slots))
            sums = sums * self._one_if_they_fit(filled.view(-1, len(self.slots)))
        return sums

    def _one_if_they_fit(self, counts: Tensor) -> Tensor:
        """A graph cannot raise, and a GPU would have to wait, so those give NaN."""
        fit = torch.stack([(counts[:, n] <= most).all() for n, most in enumerate(self.slots)]).all()
        if fit.is_cpu and not (is_traced() or is_transformed() or fit):
            raise InputError(
                f"an atom has more neighbours than the checkpoint's sel = {list(self.slots)}: "
                "upstream drops the farthest, which is not implemented"
            )
        return torch.where(fit, 1.0, math.nan)


def _atom_topology(species: Tensor, atoms: Blocks) -> Topology:
    return {
        "species": species,
        "atoms": atoms.rows,
        "atom_species": atoms.group,
        "atom_slot": atoms.slot,
    }
