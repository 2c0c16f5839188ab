"""Two ways to bring a layer's features to the ghost atoms, and their adjoints back."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from forcebench.errors import InputError

Integers = NDArray[np.int64]


class LammpsExchange:
    """LAMMPS's own, which its KOKKOS package has. There is a row for each of LAMMPS's atoms."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self.atom_of_row = self.row_of_atom = np.arange(data.ntotal)

    def fill(self, rows: Tensor) -> None:
        self._data.forward_exchange(rows.clone(), rows, rows.shape[1])

    def collect(self, rows: Tensor) -> None:
        self._data.reverse_exchange(rows.clone(), rows, rows.shape[1])


class MpiExchange:
    """Through mpi4py, between the ranks that share atoms. It serves while the `tags` stay the same.

    All images of an atom share one row, so those of a rank's own atoms need no exchange.
    """

    def __init__(self, comm: Any, tags: Integers, owned: int) -> None:
        """On every rank at once. `tags` are the IDs of the `owned` atoms, then of the ghosts."""
        self._comm, self._tags, self._owned = comm, tags, owned
        distinct, first, inverse = np.unique(tags, return_index=True, return_inverse=True)
        if np.count_nonzero(first < owned) != owned or not distinct.all():
            raise InputError("each atom needs an ID of its own: do not use `atom_modify id no`")
        (foreign,) = np.nonzero(first >= owned)
        incoming, outgoing = _matched(comm, tags[:owned], distinct[foreign])
        foreign = foreign[incoming[:, 1]]
        self.atom_of_row = np.concatenate([np.arange(owned), first[foreign]])
        first[foreign] = owned + np.arange(len(foreign))
        self.row_of_atom = first[inverse]
        self._shared = torch.from_numpy(outgoing[:, 2].copy())
        self._owners, self._borrowers = _spans(incoming[:, 0]), _spans(outgoing[:, 0])

    def serves(self, tags: Integers, owned: int) -> bool:
        return owned == self._owned and np.array_equal(tags, self._tags)

    def fill(self, rows: Tensor) -> None:
        shared = rows.index_select(0, self._shared)
        self._swap(shared, self._borrowers, rows[self._owned :], self._owners)

    def collect(self, rows: Tensor) -> None:
        shared = rows.new_empty(len(self._shared), rows.shape[1])
        self._swap(rows[self._owned :], self._owners, shared, self._borrowers)
        rows.index_add_(0, self._shared, shared)

    def _swap(self, out: Tensor, to: dict[int, slice], into: Tensor, of: dict[int, slice]) -> None:
        requests = [self._comm.Irecv(into[span].numpy(), rank) for rank, span in of.items()]
        requests += [self._comm.Isend(out[span].numpy(), rank) for rank, span in to.items()]
        for request in requests:
            request.Wait()


def _matched(comm: Any, owned: Integers, wanted: Integers) -> tuple[Integers, Integers]:
    """Sorted rows of (the other rank, place in `wanted`, place in `owned`): to get, and to give.

    A tag's owner and whoever wants it meet at the rank `tag % size`, so none learns of all atoms.
    """

    def posted(tags: Integers) -> Integers:
        rows = np.stack([tags, np.full_like(tags, comm.rank), np.arange(len(tags))], 1)
        return _routed(comm, tags % comm.size, rows)

    offers, requests = posted(owned), posted(wanted)
    offers = offers[offers[:, 0].argsort()]
    if not np.isin(requests[:, 0], offers[:, 0]).all() or not np.diff(offers[:, 0]).all():
        raise InputError("an atom's ID has no owner, or several: the IDs must be unique")
    _, owners, places = offers[offers[:, 0].searchsorted(requests[:, 0])].T
    _, borrowers, slots = requests.T
    incoming = _routed(comm, borrowers, np.stack([owners, slots, places], 1))
    outgoing = _routed(comm, owners, np.stack([borrowers, slots, places], 1))
    return incoming[np.lexsort(incoming.T[::-1])], outgoing[np.lexsort(outgoing.T[::-1])]


def _routed(comm: Any, ranks: Integers, rows: Integers) -> Integers:
    """Sends each row to its rank, and gives the rows that came here."""
    counts = np.bincount(ranks, minlength=comm.size) * rows.shape[1]
    comm.Alltoall(counts, expected := np.empty_like(counts))
    received = np.empty(expected.sum(), dtype=np.int64)
    comm.Alltoallv([rows[ranks.argsort()].ravel(), counts], [received, expected])
    return received.reshape(-1, rows.shape[1])


def _spans(ranks: Integers) -> dict[int, slice]:
    found = zip(*np.unique(ranks, return_index=True, return_counts=True), strict=True)
    return {int(rank): slice(start, start + count) for rank, start, count in found}
