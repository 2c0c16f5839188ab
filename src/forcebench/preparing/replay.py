"""Any strategy as CUDA graphs: one for its outputs and one for their backward pass.

A step of a small system is hundreds of short kernels, and launching them takes longer than running
them. A graph launches them all at once, on fixed shapes and fixed addresses. So batches that change
are padded to a few shapes.
"""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.batching import one_cotangent_at_a_time
from forcebench._torch.dispatch import copy_each, multiply_each
from forcebench.compiler.effects import settled
from forcebench.compiler.graph import wanted_slots
from forcebench.compiler.guarded import Guarded
from forcebench.compiler.inputs import Inputs, random_state_kept
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, refuse_autocast, refuse_third_derivative
from forcebench.errors import Unsupported
from forcebench.kernels.groups import shared_within_capture
from forcebench.preparing.bucketed import Bucketed
from forcebench.strategies import Strategy

# Each capture holds the memory of a whole step.
MOST_CAPTURES = 6
_WARM_UP_STEPS = 2
# A capture costs several steps, so shapes that never settle get one only this often.
_CALLS_PER_CAPTURE = 100


class Replayed(Strategy):
    def __init__(self, inner: Strategy) -> None:
        super().__init__(inner.model, inner.stress)
        self._inner = inner
        self._set_up: set[str] = set()
        self._captures = Guarded[_Capture](MOST_CAPTURES)
        self._bucketed = Bucketed()
        self.captures = self._calls = 0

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
        with random_state_kept(batch.positions.device), _buffers_kept(self.model):
            return self._inner(batch)

    def _replayed(self, batch: Batch) -> Outputs:
        batch, kernels = self._inner.completed(batch), self._inner.kernels
        if not (found := self._captures.find(batch, kernels, _Capture.fits)):
            if self.captures >= 2 * MOST_CAPTURES + self._calls // _CALLS_PER_CAPTURE:
                return self._inner(batch)
            if (fresh := settled(self.model, batch, kernels, self._set_up)) is None:
                return self._inner(batch)
            self._as_no_step(batch)  # compiles and proves, on the model's own tensors
            found = _Capture(self._inner, fresh), fresh
            self._captures.add(*found)
            self.captures += 1
        capture, inputs = found
        if inputs.differentiated:
            outputs = _Node.apply(capture, *inputs.tensors)
        else:
            outputs = capture.forward(inputs.tensors)
        return dict(zip(capture.names, outputs, strict=True))


def _require_cuda(device: torch.device) -> None:
    if device.type != "cuda":
        raise Unsupported(f"CUDA graphs need a CUDA device, not {device}")


def _layout(inputs: Inputs) -> list[object]:
    """With the settings that choose kernels, which a graph would freeze."""
    modes = torch.backends.cuda.matmul.fp32_precision, torch.are_deterministic_algorithms_enabled()
    return [modes, *(x.data_ptr() for x in inputs.owned), *(x.shape for x in inputs.tensors)]


@contextmanager
def _buffers_kept(model: nn.Module) -> Iterator[dict[Tensor, Tensor]]:
    """A warm-up is no step for a running mean."""
    buffers = {buffer: buffer.clone() for buffer in model.buffers()}
    yield buffers
    for buffer, before in buffers.items():
        buffer.data.copy_(before)


class _Capture:
    def __init__(self, strategy: Strategy, inputs: Inputs) -> None:
        self._shared, self.differentiated = len(inputs.state), inputs.differentiated
        # Weights are read where they lie. New leaves keep the user's autograd nodes, which belong
        # to another stream, out of the capture.
        state = dict(zip(inputs.ties, inputs.owned, strict=True))  # and no contiguous copies
        self._tensors = [
            (state[slot].detach() if slot in state else x.detach().clone()).requires_grad_(
                slot in inputs.differentiated
            )
            for slot, x in enumerate(inputs.tensors)
        ]
        self._layout = _layout(inputs)
        inputs = replace(inputs, tensors=self._tensors)
        self._forward, self._backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # Which call's intermediate values the graphs hold, if the backward pass has not used them.
        self.holder: object = None

        random_state, stream = torch.cuda.get_rng_state(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with (
            torch.set_grad_enabled(bool(self.differentiated)),
            _buffers_kept(inputs.model) as buffers,
        ):
            with torch.cuda.stream(stream):
                for _ in range(_WARM_UP_STEPS):  # compiles, plans FFTs and makes library handles
                    outputs = strategy.on(inputs)
                    self._cotangents = [torch.zeros_like(value) for value in outputs.values()]
                    self.reached = {name: self._reached(x) for name, x in outputs.items()}
                    self._gradients_of(outputs)
            del outputs
            stream.synchronize()
            self.repeatable = torch.equal(random_state, torch.cuda.get_rng_state()) and all(
                torch.equal(buffer, before) for buffer, before in buffers.items()
            )
            gc.collect()  # freeing an older graph in the middle of a capture would end it
            # A loader's thread may go on pinning memory meanwhile.
            capturing = partial(torch.cuda.graph, stream=stream, capture_error_mode="thread_local")
            with shared_within_capture():
                with capturing(self._forward):
                    outputs = strategy.on(inputs)
                if self.differentiated:
                    with capturing(self._backward, pool=self._forward.pool()):
                        self._gradients = self._gradients_of(outputs)
        self.names, self._outputs = list(outputs), [x.detach() for x in outputs.values()]

    def fits(self, inputs: Inputs) -> bool:
        return _layout(inputs) == self._layout

    def _reached(self, output: Tensor) -> set[int]:
        if not output.requires_grad:
            return set()
        leaves = [self._tensors[slot] for slot in self.differentiated]
        found = torch.autograd.grad(output.sum(), leaves, retain_graph=True, allow_unused=True)
        return {n for n, x in zip(self.differentiated, found, strict=True) if x is not None}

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

    def backward(self, cotangents: Sequence[Tensor | None]) -> dict[int, Tensor]:
        pairs = zip(cotangents, self._cotangents, strict=True)
        copy_each(
            self._cotangents, [torch.zeros_like(like) if x is None else x for x, like in pairs]
        )
        self._backward.replay()
        # All are copied in one launch, as the next replay overwrites them.
        copies = multiply_each(list(self._gradients.values()), 1) if self._gradients else ()
        return dict(zip(self._gradients, copies, strict=True))


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, capture: _Capture, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.capture = capture
        ctx.set_materialize_grads(False)
        ctx.call = capture.holder = object()
        ctx.save_for_backward(*tensors)
        return tuple(capture.forward(tensors))

    @staticmethod
    @one_cotangent_at_a_time
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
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
        wanted = wanted_slots(capture.reached, capture.names, cotangents)
        return None, *(found[slot] if slot in wanted else None for slot in range(len(tensors)))
