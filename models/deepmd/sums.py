"""Each atom's sum of environment row times embedding row, from the network or from its table."""

import numpy as np
import torch
from torch import Tensor

from forcebench._torch.dispatch import values_are_hidden
from forcebench.core.batch import Topology
from forcebench.kernels import gpu
from forcebench.kernels.fusable import Fusable
from forcebench.kernels.grouped import by_group
from forcebench.kernels.lookup import PREFIX, TERMS, Lookup
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula, Program

from ..layers.potential import sum_rows
from .network import ResidualActivation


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


def _moments_program() -> Program:
    """Adds each of an end's four numbers, times a row of powers, to a row of its own."""
    formula = Formula()
    rows = formula.stencil(8)
    (powers,), environments = formula.input(1)[OWN_ROW], formula.input(8, channelled=False)[OWN_ROW]
    moments = formula.output(1)
    for row, value in zip(rows, environments, strict=True):
        formula.add(moments, row, value * powers)
    return formula.program("Moments")


_MOMENTS = _moments_program()
_WIDE = 64  # for a narrower embedding, the moments take more memory and save no time
# A table holds the finished embedding.
_ON_A_TABLE = EnvironmentSum(ResidualActivation("identity", copies=0))


def sums_on_a_table(
    embedding: Lookup, environments: Tensor, topology: Topology, elements: int
) -> Tensor:
    """(slots of the atoms' blocks, 4, width).

    The embedding is linear in the table. So where an atom has more rows than its element has
    pieces, it sums the powers of the offset in each piece, and only those sums meet the wide table.
    """
    (table, piece, offset), terms = embedding, TERMS[embedding.table.dtype]
    ends = [topology[end].flatten() for end in ("centre", "neighbour")]
    atoms, count = topology["atoms"], topology["species"].shape[0]
    pieces = topology[PREFIX + "pieces"].shape[0]
    is_narrow = table.shape[1] < terms * _WIDE
    if gpu.serves(table) or is_narrow or count * elements * pieces > piece.shape[0]:
        sums = run(_ON_A_TABLE.program, [embedding, environments], ends, [count])[0]
        return sums.view(count, 4, -1).index_select(0, atoms.flatten())

    # An atom has a row for every element, so the table holds all kinds of each centre that occurs.
    tables = table.view(-1, elements, pieces, table.shape[1])
    element, piece = piece // pieces % elements, piece % pieces
    if not values_are_hidden():  # the pieces that no pair reaches are the narrow, many ones
        first, last = map(int, piece.aminmax())
        tables, piece = tables[:, :, first : last + 1], piece - first
    cells = elements * tables.shape[2]

    starts = (4 * topology["atom_slot"][:, None] + torch.arange(4, device=piece.device)) * cells
    rows = torch.cat([starts.index_select(0, end) for end in ends], 1)
    rows += (element * tables.shape[2] + piece)[:, None]
    identity = torch.eye(terms, dtype=table.dtype, device=table.device).view(1, -1)
    powers = Lookup(identity, torch.zeros_like(piece), offset)
    moments = run(_MOMENTS, [powers, environments], [rows], [atoms.numel() * 4 * cells])[0]

    slots = topology[PREFIX + "slots"]
    kind = (topology["atom_species"] * elements).clamp(max=slots.shape[0] - 1)
    sums = by_group(
        moments.view(atoms.shape[0], -1, cells * terms),
        tables.reshape(-1, cells * terms, table.shape[1] // terms),
        slots.index_select(0, kind) // elements,
    )
    return sums.view(atoms.numel(), 4, -1)
