"""`prepare`: a model and a strategy, as one module that returns derivatives."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from forcebench._torch.modules import share_state
from forcebench.core.batch import Batch
from forcebench.core.declared import declared_cutoff
from forcebench.core.derivatives import Outputs
from forcebench.errors import InputError
from forcebench.strategies import Strategy, load_strategy


def prepare(
    model: nn.Module, strategy: str = "compile", *, stress: bool = False, cuda_graphs: bool = False
) -> "Prepared":
    """A module that shares the model's parameters and returns `energy`, `forces` and `stress`.

    The outputs can be differentiated, for a loss or a Hessian-vector product. Call it under
    `torch.no_grad()` when they will not be: it then keeps no graph, and is faster.

    `cuda_graphs` records the GPU's work and then replays it. Batches of changing sizes are padded
    to a few fixed ones for that.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    chosen = load_strategy(strategy)(model, stress)
    if cuda_graphs:
        from forcebench.preparing.replay import Replayed  # imports the compiler

        chosen = Replayed(chosen)
    prepared = Prepared(chosen)
    prepared._arguments = {"strategy": strategy, "stress": stress, "cuda_graphs": cuda_graphs}
    return prepared


class Prepared(nn.Module):
    _arguments: dict[str, Any]  # with which `prepare` made it

    def __init__(self, strategy: Strategy) -> None:
        super().__init__()
        self._strategy = strategy
        share_state(self, strategy.model)
        self.training = strategy.model.training

    @property
    def _plain_model(self) -> nn.Module:
        return self._strategy.model

    @property
    def cutoff(self) -> Any:
        return self._strategy.model.cutoff

    @property
    def compilations(self) -> int:
        """How many graphs this module has compiled or loaded from the cache."""
        return self._strategy.compilations

    def train(self, mode: bool = True) -> Self:
        self._strategy.model.train(mode)
        self.training = mode
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._strategy.model._apply(fn, recurse)  # which may convert more than its tables
        return self

    def forward(self, batch: Batch) -> Outputs:
        model = self._strategy.model
        if torch.is_inference_mode_enabled():
            raise InputError("forces need autograd: use torch.no_grad(), not inference_mode()")
        cutoff = declared_cutoff(model) or 0.0
        if batch.cutoff is not None and batch.cutoff < cutoff * (1 - 1e-6):
            raise InputError(
                f"the batch lists neighbours to {batch.cutoff} Å, but the model needs {cutoff} Å"
            )
        dtype, dtypes = batch.positions.dtype, (weight.dtype for weight in model.parameters())
        if (first := next(dtypes, dtype)) != dtype and dtype not in dtypes:
            raise InputError(
                f"the batch is {dtype}, but the model is {first}: use batch.to({first})"
            )
        return self._strategy(batch.ready_for(model))
