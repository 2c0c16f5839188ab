"""The rows of the environment matrices: which there are, and their values."""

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


def environment_rows(
    batch: Batch, species: Tensor, slots: Tensor, one_side: bool, mirrored: bool = True
) -> Topology:
    """One row per evaluation of an embedding network, in blocks that share the network.

    A row counts `weight` times for its `centre` and `mirror` times for its `neighbour`:

    - Two atoms of one element see the same embedding, so if `mirrored`, one row serves both.
    - DeePMD pads each atom to `slots` neighbours per element, and an empty slot adds to the
      descriptor as a neighbour on the cutoff would. One row per atom and element stands for all
      of them. Its weight goes negative past `slots`, so no neighbour is dropped and the energy
      stays smooth.
    """
    pairs = pair_topology(batch)
    first, second, shifts = pairs["first"], pairs["second"], pairs["shifts"]
    atoms, elements = len(species), len(slots)
    ends = species.index_select(0, first), species.index_select(0, second)
    alike = (ends[0] == ends[1]) & mirrored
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


class Environments(Fusable):
    """(rows, 1): what the embedding reads, and (rows, 8): the four numbers that the centre sees,
    then the four that the neighbour sees.

    `statistics` is (kinds, 8), the means and then the deviations. `counts` is (rows, 2), how often
    a row counts for each end.
    """

    def plain(
        self,
        vectors: Tensor,
        distances: Tensor,
        strength: Tensor,
        counts: Tensor,
        statistics: Tensor,
        kind: Tensor,
    ) -> list[Tensor]:
        angular = vectors * (strength / distances)
        mean, std = statistics.index_select(0, kind).split(4, 1)
        seen = (torch.cat([strength, angular], 1) - mean) / std
        mirrored = (torch.cat([strength, -angular], 1) - mean) / std
        return [seen[:, :1], torch.cat([seen * counts[:, :1], mirrored * counts[:, 1:]], 1)]

    def native(self, *tensors: Tensor) -> list[Tensor]:
        *inputs, kind = tensors
        return run(self.program, inputs, [kind], [kind.shape[0]] * 2)

    def describe(self, formula: Formula) -> None:
        kind = formula.index()
        vector, (distance,), (strength,), counts = (
            formula.input(size, channelled=False)[OWN_ROW] for size in (3, 1, 1, 2)
        )
        mean, std = np.split(formula.input(8, channelled=False)[kind], 2)
        angular = vector * (strength * distance.reciprocal())
        scale = np.array([each.reciprocal() for each in std])
        seen = np.array(
            [(np.array([strength, *(sign * angular)]) - mean) * scale for sign in (1, -1)]
        )
        formula.add(formula.output(1, channelled=False), OWN_ROW, seen[0, 0])
        formula.add(formula.output(8, channelled=False), OWN_ROW, seen * counts[:, None])
