"""SevenNet, with the trained weights that its wheel holds."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from sevenn.calculator import SevenNetCalculator
from sevenn.util import load_checkpoint
from torch import Tensor, nn

from forcebench.core.batch import Batch
from forcebench.errors import Unsupported
from forcebench.frozen.layers import Layers
from forcebench.integrations.common.engine import Engine, Request, Step, ase_step
from forcebench.integrations.sevennet.frozen import frozen_layers
from forcebench.verify.precision import Widened, default_dtype


class SevenNetPotential(nn.Module):
    def __init__(self, network: Any, modal: str | None = None) -> None:
        super().__init__()
        network.delete_module_by_key("force_output")  # the strategy takes the derivatives
        network.key_grad = None
        if modal:
            network.prepare_modal_deploy(modal)  # which also declares that no batch will come
            network.reduce_total_enegy._is_batch_data = True
        self.network = network
        self.cutoff, self.elements = network.cutoff, sorted(network.type_map)

    def package_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.network, {}

    def layers_for_simulation(self) -> Layers:
        return frozen_layers(self.network, self.elements)

    def forward(self, batch: Batch) -> Tensor:
        data = {
            "atomic_numbers": batch.numbers,
            "batch": batch.structure,
            "edge_index": batch.edges,
            "edge_vec": batch.vectors(),
        }
        # Its embedding of the elements is float32 in any model.
        with Widened() if batch.positions.dtype == torch.float64 else nullcontext():
            return self.network(data)["inferred_total_energy"]


class UpstreamSevenNet(SevenNetPotential):
    def __init__(self, elements: Sequence[int], pretrained: str = "7net-0") -> None:
        """It knows the elements that it was trained on, whichever the system has."""
        with default_dtype(torch.float32):  # sevenn builds in no other
            network = load_checkpoint(pretrained).build_model()
        super().__init__(network.to(torch.get_default_dtype()))
        self.pretrained = pretrained


@dataclass
class OwnCalculator(Engine):
    def start(self, request: Request) -> Step:
        if not isinstance(model := request.model(), UpstreamSevenNet):
            raise Unsupported("only SevenNet's own calculator is in the benchmark")
        return ase_step(request, SevenNetCalculator(model.pretrained, device="cpu"))
