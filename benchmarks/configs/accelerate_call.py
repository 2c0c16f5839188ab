"""Autograd over a model after `forcebench.accelerate`, with all that a user's call pays for."""

from torch import nn
from torch.autograd.profiler import profile

import forcebench
from forcebench.core.derivatives import Outputs
from forcebench.errors import Unsupported
from forcebench.strategies import Strategy


class AccelerateCall(Strategy):
    def __init__(self, model: nn.Module, stress: bool) -> None:
        super().__init__(model, stress)
        forcebench.accelerate(model.get_submodule("network"), "custom_op")
        self._eager = forcebench.prepare(model, "eager", stress=stress)
        self._calls = 0

    def __call__(self, batch: forcebench.Batch) -> Outputs:
        self._calls += 1
        if self._calls != 2:  # the first call runs our kernels to check them, even if they fail
            return self._eager(batch)
        with profile() as profiler:
            outputs = self._eager(batch)
        if not any(each.key.startswith("forcebench::") for each in profiler.key_averages()):
            raise Unsupported("accelerate left the model as it was")
        return outputs
