"""What all our models share: a set of elements, a cutoff, and a sum over atoms."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.pairs import pair_topology
from forcebench.core.sums import BatchWithoutFloat64, sum_in_parts
from forcebench.errors import InputError

# A light model is faster under a strategy, which visits a pair once for both ends, than layer by
# layer. From about here on, that takes gigabytes.
MANY_ATOMS = 8000


class Potential(nn.Module):
    def __init__(self, elements: Sequence[int], cutoff: float) -> None:
        super().__init__()
        self.elements = tuple(int(number) for number in elements)
        self.cutoff = float(cutoff)
        if min(self.elements, default=-1) < 0 or len(set(self.elements)) < len(self.elements):
            raise InputError(f"elements must be distinct atomic numbers, not {list(elements)}")
        if not 0 < self.cutoff < math.inf:
            raise InputError(f"cutoff must be a positive number of Å, not {cutoff}")

    def species(self, batch: Batch) -> Tensor:
        return self.species_of(batch.numbers)

    def species_of(self, numbers: Tensor) -> Tensor:
        """Each atom's place in `elements`."""
        matches = numbers[:, None] == numbers.new_tensor(self.elements)
        known, species = matches.max(1)
        if not known.all():
            raise InputError(
                f"the structure has atomic numbers {numbers[~known].unique().tolist()}, "
                f"but the model knows only {list(self.elements)}"
            )
        return species

    def portable_pairs(self, batch: Batch) -> Topology:
        """What an exported graph is given, beside the atoms and their cells."""
        self.species(batch)
        return pair_topology(batch)

    def portable_species(self, batch: Batch) -> Tensor:
        """`species` inside a graph. An unknown element gets a place that no table has."""
        places = torch.zeros_like(batch.numbers) + len(self.elements)
        for place, number in enumerate(self.elements):
            places = torch.where(batch.numbers == number, place, places)
        return places


def require_at_least(least: int, **arguments: int | Sequence[int]) -> None:
    for name, given in arguments.items():
        if any(value < least for value in (given if isinstance(given, Sequence) else [given])):
            raise InputError(f"{name} must be at least {least}, not {given}")


def sum_per_structure(values: Tensor, batch: Batch) -> Tensor:
    # A running float32 sum over thousands of atoms would lose digits that the atoms have.
    if isinstance(batch, BatchWithoutFloat64):
        return sum_in_parts(values, batch)
    if batch.cell.shape[0] == 1:  # Inductor fails an assertion on a threaded index_add into one row
        return values.sum(0, keepdim=True, dtype=torch.float64).to(values.dtype)
    totals = values.new_zeros(batch.cell.shape[0], dtype=torch.float64)
    return totals.index_add(0, batch.structure, values.double()).to(values.dtype)


def sum_rows(values: Tensor, index: Tensor, rows: int) -> Tensor:
    return values.new_zeros(rows, *values.shape[1:]).index_add(0, index, values)
