"""Fixed shapes for batches that change: the list is filled with atoms paired with themselves.

For a CUDA graph those atoms form structures of their own, so no real atom sees them, and their
outputs are cut off. An exported graph has a fixed number of atoms, and lends its first.
"""

from typing import Any

import torch
from torch import Tensor

from forcebench.core.batch import Batch, Topology
from forcebench.core.declared import offered
from forcebench.core.derivatives import Outputs

_HEADROOM = 1 / 8
# From one bucket's edges to the next one's, so that at most an eighth of them are padding.
_STEP = 8 / 7
_FEWEST_EDGES = 64


class Bucket:
    """Lengths that only grow, and so soon stay as they are."""

    def __init__(self, edges: int) -> None:
        self.edges = edges
        self._lengths: dict[str, int] = {}

    def length(self, name: str, needed: int) -> int:
        if self._lengths.get(name, -1) < needed:
            self._lengths[name] = needed + int(needed * _HEADROOM)
        return self._lengths[name]


class Buckets:
    """Their sizes are fixed, so a later batch never makes an earlier one's graph useless."""

    def __init__(self) -> None:
        self._buckets: dict[int, Bucket] = {}

    def holding(self, batch: Batch) -> Bucket:
        edges = _FEWEST_EDGES
        while edges <= batch.edges.shape[1]:
            edges = 2 * int(edges * _STEP / 2)
        return self._buckets.setdefault(edges, Bucket(edges))


def extended(x: Tensor, length: int, value: float | None = None) -> Tensor:
    """With more rows, of `value` or like its last."""
    shape = (length - x.shape[0], *x.shape[1:])
    return torch.cat([x, x[-1:].expand(shape) if value is None else x.new_full(shape, value)])


def padded_pairs(pairs: Topology, count: int, atoms: range, shift: int) -> Topology:
    """`count` of `first`, `second` and `shifts`. Each added image is `shift` cells along x."""
    added, like = count - pairs["first"].shape[0], pairs["shifts"]
    ends = _spread(added, atoms, like.device)
    along_x = shift * torch.eye(1, 3, dtype=like.dtype, device=like.device)
    filling = {"first": ends, "second": ends, "shifts": along_x.expand(added, 3)}
    return {name: torch.cat([pairs[name], x]) for name, x in filling.items()}


def _spread(count: int, among: range, device: torch.device) -> Tensor:
    """Rising numbers, with each of `among` about as often."""
    return among.start + torch.arange(count, device=device) * len(among) // max(count, 1)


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
        like = batch.positions.detach()
        own = _spread(self.atoms - atoms, range(structures, self.structures), like.device)
        self._cells = (cutoff * torch.eye(3, dtype=like.dtype, device=like.device)).repeat(
            added, 1, 1
        )
        count = bucket.edges - batch.edges.shape[1]
        none = {"first": batch.numbers[:0], "second": batch.numbers[:0], "shifts": batch.shifts[:0]}
        ends, _, shifts = self.of_pairs(none, -(-count // 2)).values()
        shifts = torch.stack([shifts, -shifts], 1).flatten(0, 1)[:count]
        self._batch = Batch(
            extended(batch.numbers, self.atoms),
            torch.cat([batch.structure, own]),
            extended(like, self.atoms, 0),
            torch.cat([batch.cell.detach(), self._cells]),
            extended(batch.pbc, self.structures, True),
            torch.cat([batch.edges, ends[:, None].expand(2, -1, 2).flatten(1)[:, :count]], 1),
            torch.cat([batch.shifts, shifts]),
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
        # Their cell is one cutoff wide, where a model has nothing to add.
        return padded_pairs(topology, count, range(self._real[0], self.atoms), shift=1)
