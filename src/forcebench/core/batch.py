"""The input of every model: structures laid end to end, with their neighbour list."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from forcebench._torch.twins import original
from forcebench.core.declared import offering
from forcebench.core.device_neighbours import lists_on
from forcebench.core.frames import Structures, frames_of
from forcebench.errors import InputError

TENSOR_FIELDS = ("numbers", "structure", "positions", "cell", "pbc", "edges", "shifts")

# Whole numbers that a module derives from the neighbour list, in its `topology(batch)` method.
Topology = dict[str, Tensor]


@dataclass(eq=False)
class Batch:
    """Structures in Å. `docs/conventions.md` gives the shapes and signs."""

    numbers: Tensor
    structure: Tensor
    positions: Tensor
    cell: Tensor
    pbc: Tensor
    edges: Tensor
    shifts: Tensor
    cutoff: float | None = None
    _topologies: dict[nn.Module, Topology] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_atoms(
        cls,
        atoms: Structures,
        cutoff: float,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> "Batch":
        """One `ase.Atoms` or several, with every edge shorter than `cutoff`.

        A CUDA `device` makes the neighbour lists of large cells itself.
        """
        frames = frames_of(atoms)
        sizes = [len(frame.numbers) for frame in frames]
        if not sizes or 0 in sizes:
            raise InputError("a batch needs at least one structure, and each at least one atom")
        device = torch.get_default_device() if device is None else torch.device(device)
        edges, shifts = lists_on(frames, cutoff, device)
        dtype, tensor = dtype or torch.get_default_dtype(), partial(torch.tensor, device=device)
        return cls(
            numbers=tensor(np.concatenate([frame.numbers for frame in frames])),
            structure=tensor(np.repeat(np.arange(len(frames)), sizes)),
            positions=tensor(np.concatenate([frame.positions for frame in frames]), dtype=dtype),
            cell=tensor(np.stack([frame.cell for frame in frames]), dtype=dtype),
            pbc=tensor(np.stack([frame.pbc for frame in frames])),
            edges=edges,
            shifts=shifts.to(dtype),
            cutoff=float(cutoff),
        )

    def vectors(self) -> Tensor:
        """From each edge's receiver to its sender; differentiable in positions and cell."""
        receiver, sender = self.edges
        cells = self.cell[self.structure[receiver]]
        offsets = (self.shifts[:, :, None] * cells).sum(1)
        return self.positions[sender] + offsets - self.positions[receiver]

    def to(self, *args: Any, **kwargs: Any) -> "Batch":
        """Like `Module.to`: a dtype changes the floating-point tensors only."""
        like = self.positions.new_empty(0).to(*args, **kwargs)

        def convert(tensor: Tensor) -> Tensor:
            dtype = like.dtype if tensor.is_floating_point() else None
            return tensor.to(like.device, dtype, kwargs.get("non_blocking", False))

        tensors = {name: convert(getattr(self, name)) for name in TENSOR_FIELDS}
        converted = Batch(**tensors, cutoff=self.cutoff)
        for module, topology in self._topologies.items():
            converted._topologies[module] = {name: convert(t) for name, t in topology.items()}
        return converted

    def moved(self, positions: Tensor, cell: Tensor | None = None) -> "Batch":
        """New coordinates on the same neighbour list and topology."""
        batch = replace(self, positions=positions, cell=self.cell if cell is None else cell)
        batch._topologies.update(self._topologies)
        return batch

    def indexed(self, model: nn.Module) -> "Batch":
        """This batch with the model's topology worked out once, instead of on every call."""
        batch = self.moved(self.positions)
        for module in offering(model, "topology"):
            batch._topologies[module] = self.topology(module)
        return batch

    def topology(self, module: nn.Module) -> Topology:
        for key in (module, original(module)):
            if key in self._topologies:
                return self._topologies[key]
        return cast(Any, module).topology(self)

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in TENSOR_FIELDS and name != "positions":
            super().__setattr__("_topologies", {})
