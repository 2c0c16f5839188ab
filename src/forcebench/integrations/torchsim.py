"""A prepared model for TorchSim's integrators and optimisers."""

from functools import partial
from typing import Any

import numpy as np
import torch

from forcebench.core.batch import Batch
from forcebench.core.charges import Info
from forcebench.core.declared import cutoff_of, first_tensor, plain_model
from forcebench.core.derivatives import Outputs
from forcebench.core.frames import Frame
from forcebench.errors import InputError, Unavailable
from forcebench.preparing import Prepared, prepare
from forcebench.preparing.eval_mode import InEvalMode

try:
    from torch_sim.models.interface import ModelInterface
except ModuleNotFoundError as error:
    raise Unavailable(
        f"TorchSimModel needs {error.name}: install forcebench with its `torchsim` extra"
    ) from None


class TorchSimModel(ModelInterface):  # type: ignore[misc]
    """What `prepare` returns, in eval mode. Barostats and cell filters need its `stress=True`."""

    def __init__(self, prepared: Prepared) -> None:
        super().__init__()
        if not isinstance(prepared, Prepared):
            raise InputError(
                f"TorchSimModel takes forcebench.prepare(model), not {type(prepared).__name__}"
            )
        cutoff_of(model := plain_model(prepared))
        self.prepared = prepared
        self._fast = InEvalMode(model, partial(prepare, **prepared._arguments), prepared)
        self._compute_forces, self._compute_stress = True, prepared._strategy.stress

    @property
    def _device(self) -> torch.device:
        return first_tensor(self.prepared).device

    @property
    def _dtype(self) -> torch.dtype:
        return first_tensor(self.prepared).dtype

    def forward(self, state: Any, **_: Any) -> Outputs:
        with torch.inference_mode(False), torch.no_grad():
            frames, cutoff = _frames(state), self.prepared.cutoff
            batch = Batch.from_atoms(frames, cutoff, self._dtype, self._device).on_fixed_list()
            batch.info = _stated(state, len(frames))
            outputs = self._fast()(batch)
        return {name: value.to(state.positions) for name, value in outputs.items()}


def _stated(state: Any, systems: int) -> tuple[Info, ...]:
    """Later states have a `charge` and a `spin` for each system, both zero where none is given."""
    charges, spins = (getattr(state, name, None) for name in ("charge", "spin"))
    pairs = zip(
        *([0] * systems if x is None else x.tolist() for x in (charges, spins)), strict=True
    )
    return tuple(
        {"charge": [charge], "spin": [spin]} if spin else {"charge": [charge]} if charge else {}
        for charge, spin in pairs
    )


def _frames(state: Any) -> list[Frame]:
    """A state keeps each system's atoms together, and has one `pbc` for all systems."""
    tensors = state.atomic_numbers.long(), state.positions.double(), state.row_vector_cell.double()
    numbers, positions, cells = (tensor.detach().cpu().numpy() for tensor in tensors)
    ends = state.system_idx.bincount().cumsum(0).tolist()[:-1]
    pbc = np.broadcast_to(torch.as_tensor(state.pbc).cpu().numpy(), 3)
    systems = zip(np.split(numbers, ends), np.split(positions, ends), cells, strict=True)
    return [Frame(*system, pbc.copy()) for system in systems]
