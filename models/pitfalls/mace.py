"""MACE whose sum over neighbours is a custom op, with or without a registered backward.

Without one it still works in eager mode, where autograd sees the torch calls inside the op. A
compiler sees only the op, finds no derivative, and leaves the positions out of the backward pass.
"""

from typing import Any, cast

import torch
from torch import Tensor

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs

from ..layers.potential import sum_rows
from ..mace.model import MACE, Layer

_LIBRARY = torch.library.Library("forcebench_pitfalls", "FRAGMENT")


def _shape_only(values: Tensor, index: Tensor, rows: int) -> Tensor:
    return values.new_empty(rows, *values.shape[1:])


for _name in ("bare_sum", "whole_sum"):
    _LIBRARY.define(f"{_name}(Tensor values, Tensor index, SymInt rows) -> Tensor")
    _LIBRARY.impl(_name, sum_rows, "CompositeExplicitAutograd")
    torch.library.register_fake(f"forcebench_pitfalls::{_name}", _shape_only, lib=_LIBRARY)
# The usual way to silence PyTorch's warning about an op without a backward.
_LIBRARY.impl("bare_sum", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_autograd(
    "forcebench_pitfalls::whole_sum",
    lambda ctx, cotangent: (cotangent.index_select(0, *ctx.saved_tensors), None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
    lib=_LIBRARY,
)


class CustomOpMACE(MACE):
    def __init__(self, backward: bool = False, **sizes: Any) -> None:
        super().__init__(**sizes)
        ops = torch.ops.forcebench_pitfalls
        for layer in self.layers:
            cast(Layer, layer).convolution.sum = ops.whole_sum if backward else ops.bare_sum

    def forward(self, batch: Batch) -> Outputs:  # type: ignore[override]
        energy = super().forward(batch)
        return {"energy": energy, "forces": _forces(energy, batch.positions, self.training)}


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _forces(energy: Tensor, positions: Tensor, training: bool) -> Tensor:
    """Zeros in place of a missing gradient, which hides that it is missing."""
    if not energy.requires_grad:
        return torch.zeros_like(positions)
    gradients = torch.autograd.grad(
        energy.sum(), positions, create_graph=training, materialize_grads=True
    )
    return -gradients[0]
