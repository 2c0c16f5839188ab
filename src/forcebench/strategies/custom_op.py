"""Autograd over native kernels at the model's hot spots."""

from torch import nn

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, refuse_autocast
from forcebench.errors import Unsupported
from forcebench.kernels.fusable import hot_spots
from forcebench.strategies import Strategy
from forcebench.strategies.eager import Eager


class WithKernels(Strategy):
    """Runs the strategy that follows it among a class's bases, with the kernels switched on."""

    kernels = True

    def __init__(self, model: nn.Module, stress: bool) -> None:
        super().__init__(model, stress)
        if not hot_spots(model):
            raise Unsupported(f"{type(model).__name__} has no module with a native kernel")

    def __call__(self, batch: Batch) -> Outputs:
        if batch.positions.device.type not in ("cpu", "cuda"):
            raise Unsupported(
                f"native kernels run on a CPU or a CUDA device, not on {batch.positions.device}"
            )
        refuse_autocast(batch, "native kernels")
        return super().__call__(batch)  # type: ignore[safe-super]


class CustomOp(WithKernels, Eager):
    pass


STRATEGY = CustomOp
