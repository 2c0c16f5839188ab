"""`dp compress`: deepmd-kit's own table of the embedding, which serves inference only."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.views import functional_view
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.errors import Unsupported
from forcebench.strategies import Strategy

_SHORTEST_DISTANCE = 0.6  # Å; the command takes it from the training data


class Compressed(Strategy):
    """At the command's default strides. New weights are compressed anew."""

    def __init__(self, model: Any, stress: bool) -> None:
        super().__init__(model, stress)
        descriptor = getattr(model, "settings", {}).get("descriptor", {})
        if descriptor.get("type") != "se_e2_a":
            raise Unsupported("only deepmd-kit's se_e2_a is compressed")
        self._embedding: nn.Module = model.network.get_descriptor().sea.filter_layers
        self._weights: list[Tensor] = []

    def __call__(self, batch: Batch) -> Outputs:
        if torch.is_grad_enabled():
            raise Unsupported("a compressed model is for inference only")
        weights = list(self._embedding.parameters())
        if not (self._weights and all(map(torch.equal, weights, self._weights))):
            self._weights = [weight.clone() for weight in weights]
            view: Any = functional_view(self.model, {})
            _compress(view.network.get_descriptor())
            self._compressed: nn.Module = view
        return by_autograd(self._compressed, batch, self.stress)


def _compress(descriptor: Any) -> None:
    """The table is fitted in float64: fitted in float32, its higher terms are rounding."""
    wide = deepcopy(descriptor).double()
    for module in wide.modules():
        if hasattr(module, "precision"):
            module.precision, module.prec = "float64", torch.float64
    wide.enable_compression(_SHORTEST_DISTANCE)
    descriptor.sea.enable_compression(wide.table.data, wide.table_config, wide.lower, wide.upper)
