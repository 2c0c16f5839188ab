"""torch-pme's own calculator with the caches that people write first, under `custom_op`."""

from typing import Any

from torch import Tensor, nn

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs
from forcebench.integrations.torchpme.benchmark import UpstreamPME
from forcebench.models.pitfalls.pme import NaiveCache, by_backward


class NaivelyCachedFilter(nn.Module):
    """Skips `update` while the cell's values are equal."""

    def __init__(self, kspace_filter: Any, detach: bool) -> None:
        super().__init__()
        self.filter, self.cache = kspace_filter, NaiveCache(detach)

    def update(self, cell: Tensor, ns_mesh: Tensor) -> None:
        def compute() -> Tensor:
            self.filter.update(cell, ns_mesh)
            return self.filter._kfilter

        self.filter._kfilter = self.cache(compute, cell, ns_mesh)

    def forward(self, mesh: Tensor) -> Tensor:
        return self.filter(mesh)


class CachingTorchPME(UpstreamPME):
    def __init__(self, detach: bool = False, retain_graph: bool = False, **sizes: Any) -> None:
        super().__init__(**sizes)
        self.periodic.kspace_filter = NaivelyCachedFilter(self.periodic.kspace_filter, detach)
        self.retain_graph = retain_graph

    def forward(self, batch: Batch) -> Outputs:  # type: ignore[override]
        return by_backward(super().forward, batch, self.retain_graph)
