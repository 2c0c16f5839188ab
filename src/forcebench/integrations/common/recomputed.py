"""Outputs that kept no graph, and can be differentiated all the same."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from forcebench.core.derivatives import Outputs

Compute = Callable[[Sequence[Tensor]], Outputs]


def with_recomputed_graph(values: Outputs, compute: Compute, inputs: Sequence[Tensor]) -> Outputs:
    """`values` are `compute(inputs)`, which runs again only if a gradient is asked for."""
    return dict(zip(values, _Recomputed.apply(values, compute, *inputs), strict=True))


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Outputs, compute: Compute, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.names, ctx.compute = list(values), compute
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return tuple(value.detach() for value in values.values())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        with torch.enable_grad():
            # Views, so that the inner pass stops short of the inputs' own hooks and history.
            inputs = [x.view_as(x) for x in ctx.saved_tensors]
            outputs = ctx.compute(inputs)
        pairs = [
            (outputs[name], gradient)
            for name, gradient in zip(ctx.names, gradients, strict=True)
            if gradient is not None and outputs[name].requires_grad
        ]
        found = iter(
            torch.autograd.grad(
                [output for output, _ in pairs],
                [x for x in inputs if x.requires_grad],
                [gradient for _, gradient in pairs],
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
        )
        return None, None, *(next(found) if x.requires_grad else None for x in inputs)
