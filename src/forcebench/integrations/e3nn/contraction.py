"""mace-torch's symmetric contraction, for the variants that our own MACE does not cover."""

from typing import Any

import torch
from torch import Tensor

from forcebench.integrations.common.known import require_known_tree
from forcebench.integrations.e3nn.deferred import as_blocks, own_copy, resolved
from forcebench.integrations.e3nn.rules import Widths, is_matrix
from forcebench.integrations.e3nn.stand_ins import StandIn, distinct_rows
from forcebench.models.mace.contraction import reduced_polynomial
from forcebench.models.mace.couplings import FLOAT32_NOISE, NOISE


class ForContraction(StandIn):
    label = "symmetric contraction"

    def __init__(self, module: Any, widths: Widths) -> None:
        require_known_tree(module, generated="graph_opt_main|contractions_(weighting|features)")
        self._sizes = [irrep.dim for _, irrep in module.irreps_out]
        bases = []
        for contraction, size in zip(module.contractions, self._sizes, strict=True):
            tensors = [contraction.U_tensors(n + 1) for n in range(contraction.correlation)]
            # Upstream leaves out the axis of a scalar.
            shaped = (x.reshape(size, *x.shape[-n - 2 :]) for n, x in enumerate(tensors))
            bases.append([x.cpu().double().numpy() for x in shaped])
        noise = FLOAT32_NOISE if tensors[0].dtype == torch.float32 else NOISE
        self._projection, self._polynomial = reduced_polynomial(bases, noise)

    def __call__(self, module: Any, /, x: Any, y: Any) -> Tensor | None:
        x, y, first = resolved(x), resolved(y), module.contractions[0].weights_max
        if not is_matrix(y, first) or y.requires_grad or y.shape != (len(x), len(first)):
            return None
        if x.shape[1:] != (first.shape[2], self._polynomial.size) or x.dtype != y.dtype:
            return None
        if (kinds := distinct_rows(y)) is None:
            return None
        present, species = kinds[0].argmax(1), kinds[1]
        by_degree = (
            weight
            for contraction in module.contractions
            for weight in (*reversed(list(contraction.weights)), contraction.weights_max)
        )
        weights = torch.cat([weight.index_select(0, present) for weight in by_degree], 1)
        weights = self._projection.to(first.device, first.dtype).value @ weights
        result = self._polynomial.native(own_copy(x).mT, weights, species)
        return as_blocks(list(result.split(self._sizes, 1)))
