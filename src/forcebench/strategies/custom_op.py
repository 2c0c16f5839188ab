"""Autograd over native kernels at the model's hot spots."""

from contextlib import suppress

import torch
from torch import nn

from forcebench._torch.calls import has_hooks
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, refuse_autocast
from forcebench.errors import Unsupported
from forcebench.kernels.dry_run import dry_run
from forcebench.kernels.fusable import hot_spots
from forcebench.kernels.groups import forget_groups
from forcebench.strategies import Strategy
from forcebench.strategies.eager import Eager


class WithKernels(Strategy):
    """Runs the strategy that follows it among a class's bases, with the kernels switched on."""

    kernels = True

    def __init__(self, model: nn.Module, stress: bool) -> None:
        super().__init__(model, stress)
        if not hot_spots(model):
            raise Unsupported(f"{type(model).__name__} has no module with a native kernel")
        self._compiled_for: set[object] = set()

    def __call__(self, batch: Batch) -> Outputs:
        return super().__call__(self.completed(batch))  # type: ignore[safe-super]

    def completed(self, batch: Batch) -> Batch:
        if batch.positions.device.type not in ("cpu", "cuda"):
            raise Unsupported(
                f"native kernels run on a CPU or a CUDA device, not on {batch.positions.device}"
            )
        refuse_autocast(batch, "native kernels")
        if (like := batch.positions).is_cuda:
            forget_groups()
            kind = like.dtype, like.device, like.requires_grad, torch.is_grad_enabled()
            # A hook of the user's must not see a dry run's made-up values.
            if kind not in self._compiled_for and not has_hooks(self.model):
                self._compiled_for.add(kind)
                self._compile_kernels(batch)
        return batch

    def _compile_kernels(self, batch: Batch) -> None:
        """For a loss on all outputs and on each alone. What fails here, the real call reports."""
        from forcebench._torch.isolation import isolated
        from forcebench.compiler.inputs import Inputs

        with dry_run(), suppress(Exception), isolated():
            inputs = Inputs.gather(self.model, batch, kernels=True)
            tensors = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs.tensors]
            leaves = [tensors[slot] for slot in inputs.differentiated]
            losses = {name: x.sum() for name, x in inputs.evaluate(tensors, self.stress).items()}
            usual = losses["energy"] + losses["forces"]
            for loss in (usual, usual + losses.get("stress", 0), *losses.values()):
                torch.autograd.grad(loss, leaves, retain_graph=True, allow_unused=True)


class CustomOp(WithKernels, Eager):
    pass


STRATEGY = CustomOp
