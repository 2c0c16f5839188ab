"""A prepared model for TorchSim's integrators and optimisers."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forcebench.core.batch import Batch
from forcebench.core.declared import cutoff_of
from forcebench.core.derivatives import Outputs
from forcebench.core.frames import Frame
from forcebench.errors import InputError, Unavailable
from forcebench.preparing import Prepared

try:
    from torch_sim.models.interface import ModelInterface
except ModuleNotFoundError as error:
    raise Unavailable(
        f"TorchSimModel needs {error.name}: install forcebench with its `torchsim` extra"
    ) from None


class TorchSimModel(ModelInterface):  # type: ignore[misc]
    """`prepared` is what `prepare` returns. Barostats and cell filters need its `stress=True`."""

    def __init__(self, prepared: Prepared) -> None:
        super().__init__()
        if not isinstance(prepared, Prepared):
            raise InputError(
                f"TorchSimModel takes forcebench.prepare(model), not {type(prepared).__name__}"
            )
        cutoff_of(prepared._plain_model)
        self.prepared = prepared
        self._compute_forces, self._compute_stress = True, prepared._strategy.stress

    @property
    def _like(self) -> Tensor:
        tensors = chain(self.prepared.parameters(), self.prepared.buffers())
        return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))

    @property
    def _device(self) -> torch.device:
        return self._like.device

    @property
    def _dtype(self) -> torch.dtype:
        return self._like.dtype

    def forward(self, state: Any, **_: Any) -> Outputs:
        batch = Batch.from_atoms(_frames(state), self.prepared.cutoff, self._dtype, self._device)
        with torch.no_grad():
            outputs = self.prepared(batch)
        return {name: value.to(state.positions) for name, value in outputs.items()}


def _frames(state: Any) -> list[Frame]:
    """A state keeps each system's atoms together, and has one `pbc` for all systems."""
    tensors = state.atomic_numbers.long(), state.positions.double(), state.row_vector_cell.double()
    numbers, positions, cells = (tensor.detach().cpu().numpy() for tensor in tensors)
    ends = state.system_idx.bincount().cumsum(0).tolist()[:-1]
    pbc = np.broadcast_to(torch.as_tensor(state.pbc).cpu().numpy(), 3)
    systems = zip(np.split(numbers, ends), np.split(positions, ends), cells, strict=True)
    return [Frame(*system, pbc.copy()) for system in systems]
