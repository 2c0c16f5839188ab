"""One shape of a step as two CUDA graphs, and the autograd node that replays them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.batching import one_cotangent_at_a_time
from forcebench._torch.cuda_graphs import GraphPool
from forcebench._torch.dispatch import copy_each, multiply_each
from forcebench.compiler.graph import wanted_slots
from forcebench.compiler.inputs import Inputs
from forcebench.core.derivatives import Outputs, refuse_third_derivative
from forcebench.errors import Unsupported
from forcebench.kernels.groups import shared_within_capture
from forcebench.strategies import Strategy


@contextmanager
def buffers_kept(model: nn.Module) -> Iterator[dict[Tensor, Tensor]]:
    """A warm-up is no step for a running mean."""
    buffers = {buffer: buffer.clone() for buffer in model.buffers()}
    try:
        yield buffers
    finally:
        for buffer, before in buffers.items():
            buffer.data.copy_(before)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "captur" not in str(error):
            raise
        raise Unsupported(
            "a CUDA graph cannot hold a wait for the device or a copy from the host, as item() "
            "and a list as an index are: move that into the model's topology method"
        ) from error


class Capture:
    def __init__(self, strategy: Strategy, inputs: Inputs, shared: GraphPool) -> None:
        self._weights, self._differentiated = len(inputs.state), inputs.differentiated
        # Weights are read where they lie, and not from contiguous copies.
        state = dict(zip(inputs.ties, inputs.owned, strict=True))
        self._tensors = [
            state[slot] if slot in state else x.detach().clone()
            for slot, x in enumerate(inputs.tensors)
        ]
        random_state = torch.cuda.get_rng_state()
        with torch.set_grad_enabled(bool(self._differentiated)), buffers_kept(inputs.model) as kept:
            self._warm_up(strategy, inputs)
            self.repeatable = torch.equal(random_state, torch.cuda.get_rng_state()) and all(
                torch.equal(buffer, before) for buffer, before in kept.items()
            )
            torch.cuda.set_rng_state(random_state)
            # What cannot be computed again must outlast the replays of other shapes.
            self.pool = shared if self.repeatable else GraphPool()
            with _explained(), shared_within_capture():
                with self.pool.capture() as self._forward:
                    outputs = strategy.on(self._on_new_leaves(inputs))
                if self._differentiated:
                    with self.pool.capture() as self._backward:
                        self._gradients = self._gradients_of(outputs)
        self.names, self._outputs = list(outputs), [x.detach() for x in outputs.values()]

    def __call__(self, inputs: Inputs) -> Outputs:
        if self._differentiated:
            outputs = _Node.apply(self, *inputs.tensors)
        else:
            outputs = self.forward(inputs.tensors)
        return dict(zip(self.names, outputs, strict=True))

    def _on_new_leaves(self, inputs: Inputs) -> Inputs:
        """An older leaf's autograd node belongs to another stream, and would join the capture."""
        self._tensors = [
            x.detach().requires_grad_(slot in self._differentiated)
            for slot, x in enumerate(self._tensors)
        ]
        return replace(inputs, tensors=self._tensors)

    def _warm_up(self, strategy: Strategy, inputs: Inputs) -> None:
        """Loads kernels, plans FFTs and makes library handles, none of which a capture can."""
        outputs = strategy.on(self._on_new_leaves(inputs))
        self._cotangents = [torch.zeros_like(value) for value in outputs.values()]
        self.reached = {name: self._reached(x) for name, x in outputs.items()}
        self._gradients_of(outputs)
        self._gradients_of(strategy.on(self._on_new_leaves(inputs)))  # TorchScript fuses only now

    def _reached(self, output: Tensor) -> set[int]:
        return set(self._grad([output.sum()], None, keep=True)) if output.requires_grad else set()

    def _gradients_of(self, outputs: Outputs) -> dict[int, Tensor]:
        pairs = zip(outputs.values(), self._cotangents, strict=True)
        if not (live := [pair for pair in pairs if pair[0].requires_grad]):
            return {}
        values, cotangents = zip(*live, strict=True)
        return self._grad(values, cotangents, keep=False)

    def _grad(
        self, values: Sequence[Tensor], cotangents: Sequence[Tensor] | None, keep: bool
    ) -> dict[int, Tensor]:
        leaves = [self._tensors[slot] for slot in self._differentiated]
        with torch.autograd.set_multithreading_enabled(False):  # on the capture's cuBLAS handle
            found = torch.autograd.grad(values, leaves, cotangents, keep, allow_unused=True)
        return {n: x for n, x in zip(self._differentiated, found, strict=True) if x is not None}

    @torch.no_grad()
    def forward(self, tensors: Sequence[Tensor], call: object = None) -> list[Tensor]:
        copy_each(self._tensors[self._weights :], list(tensors[self._weights :]))
        self.pool.holder = call
        self._forward.replay()
        return [x.clone() for x in self._outputs]

    def backward(self, cotangents: Sequence[Tensor | None]) -> dict[int, Tensor]:
        pairs = zip(cotangents, self._cotangents, strict=True)
        copy_each(
            self._cotangents, [torch.zeros_like(like) if x is None else x for x, like in pairs]
        )
        self.pool.holder = None
        self._backward.replay()
        # All are copied in one launch, as the next replay overwrites them.
        copies = multiply_each(list(self._gradients.values()), 1) if self._gradients else ()
        return dict(zip(self._gradients, copies, strict=True))


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, capture: Capture, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.capture = capture
        ctx.set_materialize_grads(False)
        ctx.call = object()
        ctx.save_for_backward(*tensors)
        return tuple(capture.forward(tensors, ctx.call))

    @staticmethod
    @one_cotangent_at_a_time
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_third_derivative()
        capture, tensors = ctx.capture, ctx.saved_tensors  # raises if one was changed in place
        if capture.pool.holder is not ctx.call:
            # A later call or an earlier backward pass has overwritten what this one needs.
            if not capture.repeatable:
                raise Unsupported(
                    "with CUDA graphs, a model that draws random numbers or updates its buffers "
                    "needs exactly one backward pass after each call, before the next"
                )
            capture.forward(tensors)
        found = capture.backward(cotangents)
        wanted = wanted_slots(capture.reached, capture.names, cotangents)
        return None, *(found[slot] if slot in wanted else None for slot in range(len(tensors)))
