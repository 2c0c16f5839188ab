"""Any strategy as CUDA graphs: one for its outputs and one for their backward pass.

A step of a small system is hundreds of short kernels, and launching them takes longer than running
them. A graph launches them all at once, on fixed shapes and fixed addresses.
"""

import gc
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from forcebench._torch.dispatch import copy_each, multiply_each
from forcebench._torch.modules import reparametrized
from forcebench.compiler.inputs import Inputs
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, refuse_third_derivative
from forcebench.errors import Unsupported
from forcebench.strategies import Strategy

# Each capture holds the memory of a whole step.
MOST_CAPTURES = 4
_WARM_UP_STEPS = 2


class Replayed(Strategy):
    def __init__(self, inner: Strategy) -> None:
        super().__init__(inner.model, inner.stress)
        self._inner = inner
        self._captures: dict[Hashable, _Capture] = {}

    @property
    def compilations(self) -> int:
        return self._inner.compilations

    def __call__(self, batch: Batch) -> Outputs:
        if not batch.positions.is_cuda:
            raise Unsupported(f"CUDA graphs need a CUDA device, not {batch.positions.device}")
        inputs = Inputs.gather(self.model, batch)
        # The model's own tensors, and not the contiguous copies that `gather` makes of some.
        state = [*self.model.parameters(), *self.model.buffers()]
        varying = inputs.tensors[len(state) :]
        inputs.tensors[: len(state)] = state
        key = (inputs.kind(), *(x.data_ptr() for x in state), *(x.shape for x in varying))
        with torch.cuda.device_of(batch.positions):
            capture = self._captures.pop(key, None) or _Capture(self._inner, inputs)
            self._captures[key] = capture
            if len(self._captures) > MOST_CAPTURES:
                del self._captures[next(iter(self._captures))]
            if inputs.differentiated:
                outputs = _Node.apply(capture, *inputs.tensors)
            else:
                outputs = capture.forward(inputs.tensors)
        return dict(zip(capture.names, outputs, strict=True))


class _Capture:
    def __init__(self, strategy: Strategy, inputs: Inputs) -> None:
        self._shared, self.differentiated = len(inputs.state), inputs.differentiated
        # Weights are read where they lie. New leaves keep the user's autograd nodes, which belong
        # to another stream, out of the capture.
        self._tensors = [
            (x.detach() if slot < self._shared else x.detach().clone()).requires_grad_(
                slot in inputs.differentiated
            )
            for slot, x in enumerate(inputs.tensors)
        ]
        state, batch = inputs.unflatten(self._tensors)
        self._forward, self._backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # Which call's intermediate values the graphs hold, if the backward pass has not used them.
        self.holder: object = None

        buffers = {buffer: buffer.clone() for buffer in strategy.model.buffers()}
        random_state, stream = torch.cuda.get_rng_state(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with (
            reparametrized(strategy.model, state, tie_weights=True),
            torch.set_grad_enabled(bool(self.differentiated)),
        ):
            with torch.cuda.stream(stream):
                for _ in range(_WARM_UP_STEPS):  # compiles, plans FFTs and makes library handles
                    outputs = strategy(batch)
                    self._cotangents = [torch.zeros_like(value) for value in outputs.values()]
                    self._gradients_of(outputs)
            del outputs
            stream.synchronize()
            self.repeatable = torch.equal(random_state, torch.cuda.get_rng_state()) and all(
                torch.equal(buffer, before) for buffer, before in buffers.items()
            )
            gc.collect()  # freeing an older graph in the middle of a capture would end it
            with torch.cuda.graph(self._forward, stream=stream):
                outputs = strategy(batch)
            if self.differentiated:
                with torch.cuda.graph(self._backward, pool=self._forward.pool(), stream=stream):
                    self._gradients = self._gradients_of(outputs)
        for buffer, before in buffers.items():  # the warm-up is no step for a running mean
            buffer.data.copy_(before)
        self.names, self._outputs = list(outputs), [x.detach() for x in outputs.values()]

    def _gradients_of(self, outputs: Outputs) -> dict[int, Tensor]:
        pairs = zip(outputs.values(), self._cotangents, strict=True)
        if not (live := [pair for pair in pairs if pair[0].requires_grad]):
            return {}
        values, cotangents = zip(*live, strict=True)
        leaves = [self._tensors[slot] for slot in self.differentiated]
        found = torch.autograd.grad(values, leaves, cotangents, allow_unused=True)
        return {n: x for n, x in zip(self.differentiated, found, strict=True) if x is not None}

    @torch.no_grad()
    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        copy_each(self._tensors[self._shared :], list(tensors[self._shared :]))
        self._forward.replay()
        return [x.clone() for x in self._outputs]

    def backward(self, cotangents: Sequence[Tensor]) -> dict[int, Tensor]:
        copy_each(self._cotangents, list(cotangents))
        self._backward.replay()
        # All are copied in one launch, as the next replay overwrites them.
        copies = multiply_each(list(self._gradients.values()), 1) if self._gradients else ()
        return dict(zip(self._gradients, copies, strict=True))


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, capture: _Capture, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.capture = capture
        ctx.call = capture.holder = object()
        ctx.save_for_backward(*tensors)
        return tuple(capture.forward(tensors))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        refuse_third_derivative()
        capture, tensors = ctx.capture, ctx.saved_tensors  # raises if one was changed in place
        if capture.holder is not ctx.call:
            # A later call or an earlier backward pass has overwritten what this one needs.
            if not capture.repeatable:
                raise Unsupported(
                    "with CUDA graphs, a model that draws random numbers or updates its buffers "
                    "needs exactly one backward pass after each call, before the next"
                )
            capture.forward(tensors)
        capture.holder = None
        found = capture.backward(cotangents)
        return None, *(found.get(slot) for slot in range(len(tensors)))
