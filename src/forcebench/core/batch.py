"""The input of every model: structures laid end to end, with their neighbour list."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import Tensor, nn

from forcebench._torch.dispatch import is_recorded, outside_transforms
from forcebench._torch.views import original
from forcebench.core.charges import Info, charge_and_spin, stated_by
from forcebench.core.declared import declared_cutoff, offering, plain_model
from forcebench.core.device_neighbours import lists_on
from forcebench.core.frames import Structures, frames_of, listed
from forcebench.core.listing import Geometry, Listing, settings_of
from forcebench.errors import InputError, Unsupported

_LIST_FIELDS = ("edges", "shifts")
TENSOR_FIELDS = ("numbers", "structure", "positions", "cell", "pbc", *_LIST_FIELDS)

# Whole numbers that a module derives from the neighbour list, in its `topology(batch)` method.
Topology = dict[str, Tensor]


@dataclass(eq=False)
class Batch:
    """Structures in Å. `docs/conventions.md` gives the shapes and signs.

    A batch from `from_atoms` keeps its list and its topologies true to its atoms. Its `edges` and
    `shifts` lie in its `_listing`, so that no reader gets them unchecked.
    """

    numbers: Tensor
    structure: Tensor
    positions: Tensor
    cell: Tensor
    pbc: Tensor
    edges: Tensor
    shifts: Tensor
    cutoff: float | None = None
    info: tuple[Info, ...] = field(default=(), kw_only=True)
    _listing: Listing | None = field(default=None, kw_only=True, repr=False)
    _is_fixed: bool = field(default=False, kw_only=True, repr=False)
    _topologies: dict[nn.Module, Topology] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if (listing := self._listing) is not None:
            if self.edges is listing.edges and self.shifts is listing.shifts:
                del self.edges, self.shifts
            else:  # `dataclasses.replace` has brought another list
                self._listing = None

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
        frames = frames_of(atoms := listed(atoms))
        if not (frames and all(len(frame.numbers) for frame in frames)):
            raise InputError("a batch needs at least one structure, and each at least one atom")
        device = torch.get_default_device() if device is None else torch.device(device)
        dtype, tensor = dtype or torch.get_default_dtype(), partial(torch.tensor, device=device)
        if dtype != torch.float64:  # far from the origin, too few digits are left for a bond
            frames = [frame.shifted(-frame.cells_away()) for frame in frames]
        edges, shifts = lists_on(frames, cutoff, device)
        geometry, shifts, cutoff = (
            Geometry.of(frames).rounded(dtype),
            shifts.to(dtype),
            float(cutoff),
        )
        return cls(
            numbers=tensor(geometry.numbers),
            structure=tensor(geometry.structure),
            positions=tensor(geometry.positions, dtype=dtype),
            cell=tensor(geometry.cell, dtype=dtype),
            pbc=tensor(geometry.pbc),
            edges=edges,
            shifts=shifts,
            cutoff=cutoff,
            info=tuple(map(stated_by, atoms)),
            _listing=Listing(edges, shifts, geometry, cutoff, cutoff),
        )

    @classmethod
    def of(cls, tensors: Iterable[Tensor], cutoff: float | None) -> Self:
        """On a fixed list, from tensors in the order of `TENSOR_FIELDS`."""
        fields: dict[str, Any] = dict(zip(TENSOR_FIELDS, tensors, strict=True))
        return cls(**fields, cutoff=cutoff)

    def vectors(self) -> Tensor:
        """From each edge's receiver to its sender; differentiable in positions and cell."""
        self._follow_the_atoms()
        (receiver, sender), shifts = self._list
        cells = self.cell[self.structure[receiver]]
        offsets = (shifts[:, :, None] * cells).sum(1)
        return self.positions[sender] + offsets - self.positions[receiver]

    def charge_spin(self, default: Sequence[float]) -> list[tuple[float, float]]:
        """Each structure's, from `atoms.info` or else `default`. For a `topology` method."""
        if not self.info and is_recorded(self.positions):
            raise Unsupported("a graph cannot read batch.charge_spin(): call it in topology()")
        unstated: list[Info] = [{}] * (len(self.cell) - len(self.info))  # as a padding is
        return [charge_and_spin(info, default) for info in (*self.info, *unstated)]

    def to(self, *args: Any, **kwargs: Any) -> "Batch":
        """Like `Module.to`: a dtype changes the floating-point tensors only."""
        like = self.positions.new_empty(0).to(*args, **kwargs)

        def convert(tensor: Tensor) -> Tensor:
            dtype = like.dtype if tensor.is_floating_point() else None
            return tensor.to(like.device, dtype, kwargs.get("non_blocking", False))

        fixed = self.on_fixed_list()
        tensors = {name: convert(getattr(fixed, name)) for name in TENSOR_FIELDS}
        if listing := self._listing:
            listing = replace(
                listing,
                edges=tensors["edges"],
                shifts=tensors["shifts"],
                geometry=listing.geometry.rounded(like.dtype),
                copies=tuple(map(convert, listing.copies)),
            )
        converted = Batch(
            **tensors,
            cutoff=self.cutoff,
            info=self.info,
            _listing=listing,
            _is_fixed=self._is_fixed,
        )
        for module, topology in self._topologies.items():
            converted._topologies[module] = {name: convert(t) for name, t in topology.items()}
        return converted

    def moved(self, positions: Tensor, cell: Tensor | None = None) -> "Batch":
        """New coordinates, on the same list and topology for as long as those hold for them."""
        return self._with(positions=positions, cell=self.cell if cell is None else cell)

    def on_fixed_list(self) -> "Batch":
        """A batch that keeps this list and topology wherever it is moved, as differences need."""
        return self._with(_listing=None, _is_fixed=True)

    def indexed(self, model: nn.Module) -> "Batch":
        """This batch with the model's topology worked out once, instead of on every call."""
        batch, now, needed = self._indexed(model)
        if listing := self._listing:
            if now and len(batch._topologies) > len(self._topologies):
                listing = listing.at(now)  # a skin is counted from where the topology was made
            listing = replace(listing, needed=needed or listing.needed)
        if batch._topologies and not (listing or self._is_fixed or is_recorded(self.positions)):
            with outside_transforms([getattr(self, name) for name in Geometry._fields]) as fields:
                listing = Listing.given(*self._list, fields)
        if listing and batch._topologies and not listing.copies:
            listing = replace(listing, copies=tuple(x.detach().clone() for x in batch._list))
        if listing:
            listing = replace(listing, settings={x: settings_of(x) for x in batch._topologies})
        return batch._with(_listing=listing, _is_fixed=self._is_fixed)

    def ready_for(self, model: nn.Module) -> "Batch":
        """For one call of the model: checked now, and on a fixed list from here on."""
        return self._indexed(model)[0]

    def topology(self, module: nn.Module) -> Topology:
        self._follow_the_atoms()
        for key in (module, original(module)):
            if key in self._topologies:
                return self._topologies[key]
        return cast(Any, module).topology(self.on_fixed_list() if self._listing else self)

    def _indexed(self, model: nn.Module) -> tuple["Batch", Geometry | None, float]:
        needed = self.cutoff or 0.0
        needed = min(needed, declared_cutoff(plain_model(model)) or needed)
        now = self._follow_the_atoms(needed)
        batch = self.on_fixed_list()
        for module in offering(model, "topology"):
            batch._topologies[module] = batch.topology(module)
        return batch, now, needed

    def _follow_the_atoms(self, cutoff: float | None = None) -> Geometry | None:
        """Renews the list and drops the topologies where they no longer hold for `cutoff`.

        A reader that names none keeps the list unless it lacks a pair.
        """
        if (listing := self._listing) is None or is_recorded(self.positions):
            return None
        with outside_transforms([getattr(self, name) for name in Geometry._fields]) as fields:
            if fields[2].ndim > self.positions.ndim or fields[3].ndim > self.cell.ndim:
                if listing.reach == math.inf:
                    return None
                raise Unsupported(
                    "one neighbour list cannot follow coordinates under vmap: where it holds for "
                    "them all, move batch.on_fixed_list()"
                )
            (now, is_same_list), needed = listing.look(fields), cutoff or listing.needed
            if listing.covers(now, needed):
                if is_same_list and listing.keeps_topology(now):
                    return now
                listing = listing.at(now)
            else:
                reach = max(self.cutoff or 0.0, needed)
                listing = listing.searched(now, reach, fields[2], keep=cutoff is None)
        vars(self).update(_listing=listing, _topologies={})  # at once, for other threads' sake
        return now

    @property
    def _list(self) -> tuple[Tensor, Tensor]:
        """Unchecked."""
        holder = self._listing or self
        return holder.edges, holder.shifts

    def _with(self, **changes: Any) -> "Batch":
        """As `dataclasses.replace` with the topologies, in a tenth of its time."""
        edges, shifts = self._list
        batch = object.__new__(type(self))
        vars(batch).update(vars(self), edges=edges, shifts=shifts, **changes)
        vars(batch)["_topologies"] = dict(self._topologies)
        batch.__post_init__()
        return batch

    if not TYPE_CHECKING:  # which would then accept any name

        def __getattr__(self, name: str) -> Tensor:
            if name not in _LIST_FIELDS or self._listing is None:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            self._follow_the_atoms()
            return getattr(self._listing, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _LIST_FIELDS and (listing := self._listing) is not None:
            if value is getattr(listing, name):  # as `+=` assigns
                return
            vars(self).update(edges=listing.edges, shifts=listing.shifts, _listing=None)
        super().__setattr__(name, value)
        if name in (*TENSOR_FIELDS, "info") and name != "positions":
            super().__setattr__("_topologies", {})
