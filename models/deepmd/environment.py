"""The rows of the environment matrices, and their contraction with the embedding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from forcebench.core.batch import Batch, Topology
from forcebench.core.padding import Padding, extended
from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from ..layers.blocks import blocks_of_one_shape, sort_into_blocks
from ..layers.pairs import pair_topology
from ..layers.potential import sum_rows
from .network import ResidualActivation


def environment_rows(batch: Batch, species: Tensor, slots: Tensor, one_side: bool) -> Topology:
    """One row per evaluation of an embedding network, in blocks that share the network.

    A row counts `weight` times for its `centre` and `mirror` times for its `neighbour`:

    - Two atoms of one element see the same embedding, so one row serves both.
    - DeePMD pads each atom to `slots` neighbours per element, and an empty slot adds to the
      descriptor as a neighbour on the cutoff would. One row per atom and element stands for all
      of them. Its weight goes negative past `slots`, so no neighbour is dropped and the energy
      stays smooth.
    """
    pairs = pair_topology(batch)
    first, second, shifts = pairs["first"], pairs["second"], pairs["shifts"]
    atoms, elements = len(species), len(slots)
    ends = species.index_select(0, first), species.index_select(0, second)
    alike = ends[0] == ends[1]
    unlike = (~alike).nonzero()[:, 0]
    filled = torch.cat([first * elements + ends[1], second * elements + ends[0]])
    filled = filled.bincount(minlength=atoms * elements)
    padding = torch.arange(atoms * elements, device=species.device)

    centre = torch.cat([first, second.index_select(0, unlike), padding // elements])
    neighbour = torch.cat([second, first.index_select(0, unlike), padding // elements])
    real = len(first) + len(unlike)
    neighbour_species = torch.cat([ends[1], ends[0].index_select(0, unlike), padding % elements])
    kind = species.index_select(0, centre) * elements + neighbour_species
    blocks = sort_into_blocks(neighbour_species if one_side else kind)

    def of_rows(values: Tensor) -> Tensor:
        return values.index_select(0, blocks.rows.flatten()).view_as(blocks.rows)

    ones = centre.new_ones(real)
    return {
        "network": blocks.group,
        "centre": of_rows(centre),
        "neighbour": of_rows(neighbour),
        "kind": of_rows(kind),
        "shifts": blocks.spread(torch.cat([shifts, -shifts.index_select(0, unlike)])),
        "is_real": blocks.spread(ones.bool()),
        "weight": blocks.spread(torch.cat([ones, slots.repeat(atoms) - filled])),
        "mirror": blocks.spread(alike),
    }


def padded_rows(topology: Topology, padding: Padding, networks: int) -> Topology:
    """`environment_rows` in the blocks of its bucket. The added rows weigh nothing."""
    network = topology["network"][:, None].expand(topology["centre"].shape).flatten()
    count = padding.bucket.length("rows", network.shape[0])
    blocks = blocks_of_one_shape(extended(network, count), networks)
    rows = {"network": blocks.group}
    for name in ("centre", "neighbour", "kind"):
        rows[name] = extended(topology[name].flatten(), count)[blocks.rows]
    for name in ("shifts", "is_real", "weight", "mirror"):
        rows[name] = blocks.spread(topology[name].flatten(0, 1))
    return rows


def rows_for_any_elements(
    pairs: Topology, species: Tensor, slots: Sequence[int], one_side: bool
) -> Topology:
    """`environment_rows` in shapes that hold whichever elements the atoms are.

    Every network gets a row for every pair and every atom, and those not its own weigh nothing.
    """
    first, second, is_real = pairs["first"], pairs["second"], pairs["is_real"]
    elements = len(slots)
    network = torch.arange(elements if one_side else elements**2, device=species.device)
    seen = network[:, None] % elements

    def serves(centre: Tensor, neighbour: Tensor) -> Tensor:
        kind = neighbour if one_side else centre * elements + neighbour
        return network[:, None] == kind

    ends = species[first], species[second]
    forwards, backwards = serves(*ends) & is_real, serves(*ends[::-1]) & is_real
    centre, neighbour = torch.where(forwards, first, second), torch.where(forwards, second, first)
    shifts = torch.where(forwards[..., None], pairs["shifts"], -pairs["shifts"])
    weight, mirror = (forwards | backwards).long(), forwards & backwards

    atoms = torch.arange(species.shape[0], device=species.device).repeat(len(network), 1)
    filled = torch.zeros_like(atoms).scatter_add(1, centre, weight)
    filled = filled.scatter_add(1, neighbour, mirror.long())
    room = sum((seen == element) * count for element, count in enumerate(slots))
    nothing = torch.zeros_like(atoms, dtype=torch.bool)
    centre = torch.cat([centre, atoms], 1)
    return {
        "network": network,
        "centre": centre,
        "neighbour": torch.cat([neighbour, atoms], 1),
        "kind": species[centre] * elements + seen,
        "shifts": torch.cat([shifts, shifts.new_zeros(*atoms.shape, 3)], 1),
        "is_real": torch.cat([forwards | backwards, nothing], 1),
        "weight": torch.cat([weight, (room - filled) * serves(species, seen)], 1),
        "mirror": torch.cat([mirror, nothing], 1),
    }


class EnvironmentSum(Fusable):
    """Each atom's (4, width) sum of environment row times embedding row.

    The embedding is `finish(*unfinished)`, the widest tensor of the model; the kernel never stores
    it. `environments` is (rows, 8): the four numbers that the centre sees, then the four that the
    neighbour sees.
    """

    def __init__(self, finish: ResidualActivation) -> None:
        super().__init__()
        self.finish = finish

    def plain(
        self,
        unfinished: tuple[Tensor, Tensor],
        environments: Tensor,
        centre: Tensor,
        neighbour: Tensor,
        atoms: int,
    ) -> Tensor:
        embedding = self.finish(*unfinished).flatten(0, 1)[:, None]
        seen, mirrored = environments[:, :, None].split(4, 1)
        sums = sum_rows(seen * embedding, centre, atoms)
        return sums.index_add(0, neighbour, mirrored * embedding)

    def native(
        self,
        unfinished: tuple[Tensor, Tensor],
        environments: Tensor,
        centre: Tensor,
        neighbour: Tensor,
        atoms: int,
    ) -> Tensor:
        inputs = [*self.finish.kernel_inputs(*unfinished), environments]
        return run(self.program, inputs, [centre, neighbour], [atoms])[0].view(atoms, 4, -1)

    def describe(self, formula: Formula) -> None:
        centre, neighbour = formula.index(), formula.index()
        embedding = self.finish.values(formula)
        environments = formula.input(8, channelled=False)[OWN_ROW]
        sums = formula.output(4 * len(embedding))
        formula.add(sums, centre, np.outer(environments[:4], embedding))
        formula.add(sums, neighbour, np.outer(environments[4:], embedding))
