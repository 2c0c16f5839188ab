"""From a batch to a force graph's inputs: each pair of neighbours once, padded to a fixed count."""

from math import ceil
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.declared import cutoff_of, offered
from forcebench.core.padding import padded_pairs
from forcebench.core.pairs import pair_topology
from forcebench.core.settings import require_count
from forcebench.errors import InputError

BATCH_INPUTS = ("numbers", "structure", "positions", "cell", "pbc")
# Room for a liquid's count to wander, when the user names none.
_SPARE = 1.15


class NeighbourOverflow(InputError):
    """A structure has more neighbours than a static graph has room for."""


class PaddedInputs(nn.Module):
    """With `neighbours`, there is room for that many for each atom, which the atoms share."""

    def __init__(self, model: nn.Module, neighbours: int | None = None) -> None:
        super().__init__()
        if neighbours is not None:
            require_count("neighbours", neighbours)
        self.cutoff, self.neighbours = cutoff_of(model), neighbours
        self.fewest_pairs = 2  # a compiler takes sizes of 0 and 1 to be fixed
        self._pairs_of: Any = offered(model, "portable_pairs") or pair_topology

    def make_room_for(self, batch: Batch) -> None:
        pairs = len(self._pairs_of(batch)["first"])
        self.neighbours = max(1, ceil(_SPARE * 2 * pairs / len(batch.numbers)))

    def topology(self, batch: Batch) -> Topology:
        """`pairs` and `shifts`, then any other input that the model asks for."""
        pairs = self._pairs_of(batch)
        atoms, listed = len(batch.numbers), len(pairs["shifts"])
        room = max(
            self.fewest_pairs, ceil(atoms * self.neighbours / 2) if self.neighbours else listed
        )
        if listed > room:
            raise NeighbourOverflow(
                f"the atoms have {2 * listed / atoms:.1f} neighbours on average, but the static "
                f"graph has room for {self.neighbours}: give neighbours={ceil(2 * listed / atoms)} "
                "or more"
            )
        padded = pairs | padded_pairs(pairs, room, range(1), shift=0)
        ends = torch.stack([padded.pop("first"), padded.pop("second")])
        return {"pairs": ends, "shifts": padded.pop("shifts"), **padded}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        given = {name: getattr(batch, name) for name in BATCH_INPUTS} | batch.topology(self)
        return {name: tensor.detach().contiguous() for name, tensor in given.items()}
