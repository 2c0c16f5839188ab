"""Any strategy as CUDA graphs: one for its outputs and one for their backward pass.

A step of a small system is hundreds of short kernels, and launching them takes longer than running
them. A graph launches them all at once, on fixed shapes and fixed addresses. So batches that change
are padded to a few shapes.
"""

from collections.abc import Hashable

import torch

from forcebench._torch.cuda_graphs import GraphPool
from forcebench._torch.isolation import isolated
from forcebench.compiler.effects import settled
from forcebench.compiler.guarded import Guarded
from forcebench.compiler.inputs import Inputs
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, refuse_autocast
from forcebench.errors import Unsupported
from forcebench.preparing.bucketed import Bucketed
from forcebench.preparing.capture import Capture, buffers_kept
from forcebench.strategies import Strategy

# Such as training and evaluation, with and without a gradient.
_MOST_STATES = 6
# For each state. They share a step's memory, but each has its own inputs, outputs and gradients.
MOST_SHAPES = 32
# A capture costs several steps, so shapes that never settle get one only this often.
_CALLS_PER_CAPTURE = 100

_ByShape = dict[Hashable, Capture]


class Replayed(Strategy):
    def __init__(self, inner: Strategy) -> None:
        super().__init__(inner.model, inner.stress)
        self._inner = inner
        self._set_up: set[str] = set()
        self._states = Guarded[_ByShape](_MOST_STATES)
        self._bucketed = Bucketed()
        self.captures = self.replays = self._calls = 0

    def __reduce__(self) -> tuple[type, tuple[Strategy]]:
        return Replayed, (self._inner,)

    @property
    def compilations(self) -> int:
        return self._inner.compilations

    def __call__(self, batch: Batch) -> Outputs:
        _require_cuda(batch.positions.device)
        refuse_autocast(batch, "CUDA graphs")
        self._calls += 1
        with torch.cuda.device_of(batch.positions):
            if padding := self._bucketed.padding(self.model, batch, self._as_no_step):
                return padding.cut(self._replayed(padding.at(batch)))
            return self._replayed(batch)

    def _as_no_step(self, batch: Batch) -> Outputs:
        with isolated(), buffers_kept(self.model):
            return self._inner(batch)

    def _replayed(self, batch: Batch) -> Outputs:
        batch, kernels = self._inner.completed(batch), self._inner.kernels
        found = self._states.find(batch, kernels, lambda *_: True)
        if found and (capture := found[0].pop(layout := _layout(found[1]), None)):
            found[0][layout] = capture  # the last to be dropped
            self.replays += 1
            return capture(found[1])
        if self.captures >= 2 * MOST_SHAPES + self._calls // _CALLS_PER_CAPTURE:
            return self._inner(batch)
        if not found:
            if (inputs := settled(self.model, batch, kernels, self._set_up)) is None:
                return self._inner(batch)
            self._states.add(*(found := (_ByShape(), inputs)))
        by_shape, inputs = found
        self._as_no_step(batch)  # compiles and checks, on the model's own tensors
        # A pool lasts only as long as one of its graphs.
        pools = (x.pool for shapes in self._states for x in shapes.values() if x.repeatable)
        pool = next((x for x in pools if x.device == inputs.device), None) or GraphPool()
        by_shape[_layout(inputs)] = capture = Capture(self._inner, inputs, pool)
        self.captures += 1
        if len(by_shape) > MOST_SHAPES:
            del by_shape[next(iter(by_shape))]
        return capture(inputs)


def _require_cuda(device: torch.device) -> None:
    if device.type != "cuda":
        raise Unsupported(f"CUDA graphs need a CUDA device, not {device}")


def _layout(inputs: Inputs) -> Hashable:
    """With the settings that choose kernels, which a graph would freeze."""
    modes = torch.backends.cuda.matmul.fp32_precision, torch.are_deterministic_algorithms_enabled()
    return modes, *(x.data_ptr() for x in inputs.owned), *(x.shape for x in inputs.tensors)
