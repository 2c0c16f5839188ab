"""PME with the caches that people write first. `custom_op` switches them on."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, outputs_from_gradients, strained
from forcebench.kernels.fusable import HotSpot

from ..pme import PME


class NaiveCache(HotSpot):
    """Believes its last result for as long as the cell's values are equal."""

    def __init__(self, detach: bool) -> None:
        super().__init__()
        self.detach = detach
        self.kept: tuple[Tensor, Tensor] | None = None

    def plain(self, compute: Callable[[], Tensor], cell: Tensor, settings: object) -> Tensor:
        return compute()

    def native(self, compute: Callable[[], Tensor], cell: Tensor, settings: object) -> Tensor:
        if self.kept is not None and torch.equal(self.kept[0], cell):
            return self.kept[1]
        kernel = compute()
        self.kept = cell.detach().clone(), kernel.detach() if self.detach else kernel
        return kernel


def by_backward(energies: Callable[[Batch], Tensor], batch: Batch, retain_graph: bool) -> Outputs:
    """Forces and stress by `energy.backward()`, as a simulation script gets them."""
    positions = batch.positions.detach().requires_grad_()
    strain = torch.zeros_like(batch.cell, requires_grad=True)
    energy = energies(strained(batch, positions, strain))
    energy.sum().backward(retain_graph=retain_graph)
    assert positions.grad is not None and strain.grad is not None
    return outputs_from_gradients(batch, energy.detach(), positions.grad, strain.grad)


class CachingPME(PME):
    def __init__(self, detach: bool = False, retain_graph: bool = False, **sizes: Any) -> None:
        super().__init__(**sizes)
        self.cache, self.retain_graph = NaiveCache(detach), retain_graph

    def forward(self, batch: Batch) -> Outputs:  # type: ignore[override]
        return by_backward(super().forward, batch, self.retain_graph)
