"""deepmd-kit's DPA-4, handed forcebench's neighbour list."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Callable, Sequence
from typing import Any

import torch
from ase.data import chemical_symbols
from deepmd.pt.model.model import get_model
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.derivatives import Outputs, outputs_from_gradients
from forcebench.integrations.common.benchmark import element_indices, randomise_constant_weights
from forcebench.integrations.deepmd.trainer import dpa4_settings
from forcebench.models.layers.potential import sum_per_structure


class UpstreamDPA4(nn.Module):
    def __init__(self, elements: Sequence[int], cutoff: float = 6.0, **sizes: Any) -> None:
        super().__init__()
        self.cutoff, self.elements = cutoff, list(elements)
        precision = str(torch.get_default_dtype()).removeprefix("torch.")
        settings = dpa4_settings(precision, cutoff, **sizes)
        symbols = [chemical_symbols[number] for number in elements]
        self.network = get_model(settings | {"type_map": symbols}).cpu()
        randomise_constant_weights(self.network)

    def package_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.network, {}

    def topology(self, batch: Batch) -> Topology:
        return {"types": element_indices(batch, self.elements)}

    def forward(self, batch: Batch) -> Tensor:
        atomic = self._call(batch, batch.vectors(), atomic_output_only=True)["energy"]
        return sum_per_structure(atomic[0, :, 0], batch).to(batch.positions.dtype)

    def _call(self, batch: Batch, vectors: Tensor, **options: bool) -> Outputs:
        """The whole batch is one frame."""
        types, edges = batch.topology(self)["types"][None], batch.edges.flip(0)
        mask = torch.ones_like(edges[0], dtype=torch.bool)
        inputs = batch.positions.detach()[None], types, edges, vectors, edges, mask
        return self.network.forward_common_lower(*inputs, **options)

    def makers_compile(self, stress: bool) -> Callable[[Batch], Outputs]:
        """`use_compile` in training, and `DP_COMPILE_INFER` outside it."""

        def call(batch: Batch) -> Outputs:
            self.network.train(torch.is_grad_enabled())
            with torch.enable_grad():
                found = self._call(batch, batch.vectors().detach(), use_compile=True)
            gradients = [-found["energy_derv_r"][0, :, 0]]
            if stress:
                virials = found["energy_derv_c"].reshape(-1, 3, 3)
                strain = -torch.zeros_like(batch.cell).index_add(0, batch.structure, virials)
                gradients.append((strain + strain.mT) / 2)
            energy = sum_per_structure(found["energy"][0, :, 0], batch)
            return outputs_from_gradients(batch, energy.to(batch.positions.dtype), *gradients)

        return call
