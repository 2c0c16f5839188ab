"""torch-pme's k-space filter, computed again only when something that it reads has changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.guard import ModelGuard

_RESULTS = ("_kvectors", "_k_sq", "_kfilter")  # what `update` leaves on a filter


class _Update(nn.Module):
    """`ModelGuard` starts from a `forward`."""

    def __init__(self, kspace_filter: nn.Module) -> None:
        super().__init__()
        self.filter: Any = kspace_filter

    def forward(self, cell: Tensor | None, ns_mesh: Tensor | None) -> None:
        type(self.filter).update(self.filter, cell, ns_mesh)


class KeptFilter:
    """One result of a filter's `update`, never with a graph, and the values that it came from."""

    def __init__(self, kspace_filter: nn.Module) -> None:
        self.filter, self._update = kspace_filter, _Update(kspace_filter)
        written = {f"filter.{name}" for name in ("update", "cell", "ns_mesh", *_RESULTS)}
        self._inputs: list[Tensor] = []
        self._results: dict[str, Tensor] = {}
        with self.in_use():
            self._guard = ModelGuard(self._update, written)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Only during a call, so that a copy or a pickle finds nothing of ours."""
        vars(self.filter)["update"] = self.update
        try:
            yield
        finally:
            vars(self.filter).pop("update", None)

    def tensors(self) -> list[Tensor] | None:
        """Those that `update` reads, or None if anything else that it reads has changed."""
        with self.in_use():
            return self._guard.tensors()

    def update(self, cell: Tensor | None = None, ns_mesh: Tensor | None = None) -> None:
        tensors = self._guard.tensors()
        if cell is None or ns_mesh is None or tensors is None:
            return self._update.forward(cell, ns_mesh)
        inputs = [cell, ns_mesh, torch.zeros(0), *tensors]  # the third has the default dtype
        if are_followed(inputs):
            return self._update.forward(cell, ns_mesh)
        if len(inputs) != len(self._inputs) or not all(map(_equal, inputs, self._inputs)):
            values = [x.detach().clone() for x in inputs]
            self._update.forward(cell, ns_mesh)
            self._results = {name: getattr(self.filter, name) for name in _RESULTS}
            self._inputs = [] if are_followed([*self._results.values()]) else values
        # A copy of the one that is multiplied in, which the filter's owner may edit.
        own = {"cell": cell, "ns_mesh": ns_mesh, "_kfilter": self._results["_kfilter"].clone()}
        for name, value in (self._results | own).items():
            setattr(self.filter, name, value)


def are_followed(tensors: list[Tensor]) -> bool:
    """A kept graph would lead to an earlier call's tensors, and a kept value to none."""
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def _equal(first: Tensor, second: Tensor) -> bool:
    return first.dtype == second.dtype and first.device == second.device and first.equal(second)
