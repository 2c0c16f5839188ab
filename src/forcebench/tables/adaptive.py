"""A model's tables from call to call: fitted anew while it trains, and kept while it does not."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from forcebench._torch.deferring import saves_through_hooks
from forcebench.core.batch import Batch, Topology
from forcebench.core.declared import offered
from forcebench.guard import ModelGuard
from forcebench.kernels.lookup import as_topology, has_tables
from forcebench.tables.fitting import Attempts, fitted, require_one_distance
from forcebench.tables.pieces import Pieces
from forcebench.verify.copies import copied

# A table for each kind of pair is used while it has at most this many nodes for each pair. In
# training it must pay in every step, and otherwise over a few.
_NODES_PER_PAIR = {True: 1, False: 16}


class _Kept(NamedTuple):
    guard: ModelGuard
    pieces: Pieces
    kinds: Tensor | None
    tables: Topology

    def holds(self, pieces: Pieces, kinds: Tensor | None) -> bool:
        if pieces is not self.pieces or not self.guard.holds():
            return False
        if torch.is_grad_enabled() and any(x.requires_grad for x in self.guard.tensors() or ()):
            return False
        return kinds is None or (
            self.kinds is not None and bool(torch.isin(kinds, self.kinds).all())
        )


class AdaptiveTable:
    """`owner` has the weights. `key` has the methods, and its topology takes the tables."""

    def __init__(self, owner: Any, key: Any) -> None:
        self._owner, self._key = owner, key
        self._pieces: Pieces | None = None
        self._kept: _Kept | None = None
        self._guard: ModelGuard | None = None  # of the model when last found fit for a table
        self.used = {"table_pieces": 0, "table_kinds": 0}
        self.attempts = Attempts()

    def __reduce__(self) -> tuple[type, tuple[nn.Module, nn.Module]]:
        return AdaptiveTable, (self._owner, self._key)

    def add_to(self, batch: Batch) -> None:
        topology = batch.topology(self._key)
        if not has_tables(topology):
            self.used = dict.fromkeys(self.used, 0)
            if tables := self.attempts(partial(self._tables, batch, topology)):
                batch._topologies[self._key] = topology | tables

    def _tables(self, batch: Batch, topology: Topology) -> Topology | str:
        if saves_through_hooks():
            return "a checkpoint's second run would find a finer table"
        owner, pieces, like = self._owner, self._pieces, batch.positions
        if pieces is None or pieces.borders[-1] != owner.cutoff or not pieces.suits(like):
            self._pieces = pieces = Pieces.within(owner.cutoff, like)
        # Kept only once they are fitted, so that a batch that fails leaves nothing behind.
        shortest = shortest_distance(batch)
        if offered(self._key, "radial_variable"):
            shortest = float(self._key.radial_variable(torch.tensor(shortest, device="cpu")))
        pieces = pieces.reaching(shortest)
        trains = torch.is_grad_enabled() and any(x.requires_grad for x in owner.parameters())

        of_pairs = self._key.radial_kinds(topology) if offered(self._key, "radial_kinds") else None
        kinds = None if of_pairs is None else of_pairs.bincount().nonzero()[:, 0]
        count = 1 if kinds is None else len(kinds)
        if not trains and (kept := self._kept) and kept.holds(pieces, kinds):
            self.used = {"table_pieces": len(pieces), "table_kinds": count}
            return kept.tables
        if not (count and _pays(pieces, count, of_pairs, trains)):
            return "the batch has too few pairs for a table of each pair of elements"

        source = owner if owner is self._key else owner.with_weights()
        if (guard := self._guard) is None or guard.tensors() is None:
            probed: Any = copied(owner) if source is owner else source  # a norm would learn from it
            require_one_distance(probed.radial_functions, pieces, kinds)
            self._guard = guard = ModelGuard(owner)
        self._pieces, tables, read = fitted(source.radial_functions, pieces, kinds)
        self.used = {"table_pieces": len(self._pieces), "table_kinds": count}
        slots = None
        if kinds is not None:
            slots = kinds.new_zeros(int(kinds[-1]) + 2)  # a compiler takes a size of 1 as special
            slots[kinds] = torch.arange(count, device=like.device)
        made = as_topology(self._pieces.places, slots, tables)
        if not (trains or any(table.requires_grad for table in tables)):
            guard.remember(lambda _, x: id(x) in read or source is not owner)
            self._kept = _Kept(guard, self._pieces, kinds, made)
        return made


def _pays(pieces: Pieces, kinds: int, of_pairs: Tensor | None, trains: bool) -> bool:
    if of_pairs is None or kinds == 1:
        return True
    return kinds * len(pieces.nodes) <= _NODES_PER_PAIR[trains] * len(of_pairs)


@torch.no_grad()
def shortest_distance(batch: Batch) -> float:
    """Above zero, or infinite without any."""
    if not batch.edges.shape[1]:
        return torch.inf
    if len(batch.cell) > 1:
        vectors = batch.vectors()
    else:
        receivers, senders = (batch.positions.index_select(0, atoms) for atoms in batch.edges)
        vectors = torch.addmm(senders - receivers, batch.shifts, batch.cell[0])
    squares = vectors.square() @ vectors.new_ones(3)
    return float(torch.where(squares > 0, squares, torch.inf).min()) ** 0.5


def tables_of(model: nn.Module) -> list[AdaptiveTable]:
    """One for each outermost module with radial functions."""
    # `with_weights` lends the weights of a package's model to our `native` one.
    key = model.native if offered(model, "with_weights") else model
    if offered(key, "radial_functions"):
        return [AdaptiveTable(model, key)]
    return [table for child in model.children() for table in tables_of(child)]
