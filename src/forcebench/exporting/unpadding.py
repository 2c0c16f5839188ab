"""The start of every force graph: from a padded list of pairs to the batch that the model takes."""

import torch
from torch import Tensor, nn

from forcebench._torch.views import original
from forcebench.core.batch import Batch, Topology
from forcebench.core.declared import cutoff_of, offered, offering
from forcebench.core.derivatives import Outputs
from forcebench.core.sums import BatchWithoutFloat64
from forcebench.errors import Unsupported
from forcebench.verify.precision import DefaultDtype


class OnPairs(nn.Module):
    """Takes a batch whose `edges` list each pair once. An atom paired with itself is padding.

    A model would divide by that pair's length of zero, so it is moved beyond the cutoff.
    """

    def __init__(self, model: nn.Module, static: bool) -> None:
        super().__init__()
        self.model, self.cutoff, self._static = model, cutoff_of(model), static
        self._indexed = offering(model, "topology")
        for module in self._indexed:
            if not offered(module, "portable_topology"):
                raise Unsupported(
                    f"{type(module).__name__} works out a topology outside the graph, and has no "
                    "portable_topology method to do so inside one"
                )

    def forward(self, half: Batch) -> Tensor | Outputs:
        with DefaultDtype(half.positions.dtype):
            return self.model(self._whole(half))

    def _whole(self, half: Batch) -> Batch:
        first, second = half.edges.unbind()
        is_real = (first != second) | (half.shifts.abs().sum(1) > 0)
        # A molecule may have no cell to shift along.
        axes = torch.arange(3, device=first.device)
        is_periodic = half.pbc.long().sum(1) > 0
        cell = torch.where(
            is_periodic[:, None, None], half.cell, (axes[:, None] == axes).to(half.cell)
        )
        shifts = torch.where(
            is_real[:, None], half.shifts, self._far_shift(cell[half.structure[0:1]])
        )
        edges = torch.cat([half.edges, torch.stack([second, first])], 1)
        batch = (BatchWithoutFloat64 if self._static else Batch)(
            half.numbers,
            half.structure,
            half.positions,
            cell,
            half.pbc,
            edges,
            torch.cat([shifts, -shifts]),
            half.cutoff,
        )
        pairs: Topology = {"first": first, "second": second, "shifts": shifts, "is_real": is_real}
        pairs |= half._topologies.get(original(self), {})
        for module in self._indexed:
            batch._topologies[module] = module.portable_topology(batch, pairs)
        return batch

    def _far_shift(self, cell: Tensor) -> Tensor:
        diagonal = cell.detach().sum(1).square().sum().sqrt()
        return (2 * self.cutoff / diagonal).floor() + 1
