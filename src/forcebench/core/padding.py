"""Batches of changing sizes, filled up to a few fixed ones.

The filling is structures of its own, so no real atom sees it, and its outputs are cut off. Its
atoms are paired only with their own images, one cutoff away, where a model has nothing to add.
"""

from typing import Any

import torch
from torch import Tensor

from forcebench.core.batch import Batch, Topology
from forcebench.core.declared import offered
from forcebench.core.derivatives import Outputs

_HEADROOM = 1 / 16
# A batch joins a bucket with up to this many times its edges.
_MOST_WASTE = 1.5
# A new bucket takes the place of those that it outgrows by less than this.
_LEAST_STEP = 1.25


class Bucket:
    """Lengths that only grow, and so soon stay as they are."""

    def __init__(self, edges: int) -> None:
        self.edges = edges
        self._lengths: dict[str, int] = {}

    def length(self, name: str, needed: int) -> int:
        if self._lengths.get(name, -1) < needed:
            self._lengths[name] = _with_headroom(needed)
        return self._lengths[name]


class Buckets:
    def __init__(self) -> None:
        self._buckets: list[Bucket] = []  # by rising size

    def holding(self, batch: Batch) -> Bucket:
        edges = batch.edges.shape[1]
        for bucket in self._buckets:
            if edges < bucket.edges <= _MOST_WASTE * edges + 2:
                return bucket
        new = Bucket(2 * _with_headroom(edges // 2) + 2)
        kept = [x for x in self._buckets if not x.edges <= new.edges < _LEAST_STEP * x.edges]
        self._buckets = sorted([*kept, new], key=lambda bucket: bucket.edges)
        return new


def _with_headroom(length: int) -> int:
    return length + int(length * _HEADROOM)


def extended(x: Tensor, length: int, value: float | None = None) -> Tensor:
    """With more rows, of `value` or like its last."""
    shape = (length - x.shape[0], *x.shape[1:])
    return torch.cat([x, x[-1:].expand(shape) if value is None else x.new_full(shape, value)])


class Padding:
    """One neighbour list and its topologies, filled up on their device with no wait for the host.

    A module with a `topology` may fill that up in `padded_topology(topology, padding)`. Otherwise
    it is worked out anew, and its shapes may then differ within a bucket.
    """

    def __init__(self, batch: Batch, bucket: Bucket, cutoff: float) -> None:
        self.bucket, self._real = bucket, (len(batch.numbers), len(batch.cell))
        atoms, structures = self._real
        self.structures = bucket.length("structures", structures + 1)
        added = self.structures - structures
        # More atoms than structures, so that a length tells which of them an output is for.
        self.atoms = bucket.length("atoms", atoms + added + 1)
        self._like = like = batch.positions.detach()
        own = self._spread(self.atoms - atoms, structures, added)
        self._cells = (cutoff * torch.eye(3, dtype=like.dtype, device=like.device)).repeat(
            added, 1, 1
        )
        count = bucket.edges - batch.edges.shape[1]
        ends, shifts = self._images(-(-count // 2))
        shifts = torch.stack([shifts, -shifts], 1).flatten(0, 1)[:count]
        self._batch = Batch(
            extended(batch.numbers, self.atoms),
            torch.cat([batch.structure, own]),
            extended(like, self.atoms, 0),
            torch.cat([batch.cell.detach(), self._cells]),
            extended(batch.pbc, self.structures, True),
            torch.cat([batch.edges, ends[:, None].expand(2, -1, 2).flatten(1)[:, :count]], 1),
            torch.cat([batch.shifts, shifts.to(batch.shifts.dtype)]),
            batch.cutoff,
            info=batch.info,
        )
        module: Any
        for module, topology in batch._topologies.items():
            if offered(module, "padded_topology"):
                padded = topology | module.padded_topology(topology, self)
            else:
                padded = module.topology(self._batch)
            self._batch._topologies[module] = padded

    def at(self, batch: Batch) -> Batch:
        """With the positions and cells of `batch`, and differentiable in them."""
        positions = extended(batch.positions, self.atoms, 0)
        return self._batch.moved(positions, torch.cat([batch.cell, self._cells]))

    def cut(self, outputs: Outputs) -> Outputs:
        real = dict(zip((self.atoms, self.structures), self._real, strict=True))
        return {name: x[: real[x.shape[0]]] for name, x in outputs.items()}

    def of_atoms(self, topology: Topology, *names: str) -> Topology:
        """Those of `names` that it has. The filling is like the last atom."""
        return {name: extended(topology[name], self.atoms) for name in names if name in topology}

    def of_pairs(self, topology: Topology, count: int | None = None) -> Topology:
        """`first`, `second` and `shifts`, with `count` pairs or one for every two edges."""
        count = self.bucket.edges // 2 if count is None else count
        ends, shifts = self._images(count - topology["first"].shape[0])
        filling = {"first": ends, "second": ends, "shifts": shifts}
        return {name: torch.cat([topology[name], x]) for name, x in filling.items()}

    def _images(self, count: int) -> tuple[Tensor, Tensor]:
        atoms = self._real[0]
        shift = torch.eye(1, 3, dtype=self._like.dtype, device=self._like.device)
        return self._spread(count, atoms, self.atoms - atoms), shift.expand(count, 3)

    def _spread(self, count: int, first: int, among: int) -> Tensor:
        """Rising numbers from `first`, with each of `among` about as often."""
        return first + torch.arange(count, device=self._like.device) * among // max(count, 1)
