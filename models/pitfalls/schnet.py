"""SchNet with another activation in its filters, or with padded pairs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from forcebench.core.batch import Batch, Topology
from forcebench.kernels.fusable import HotSpot

from ..layers.pairs import lengths
from ..schnet import SchNet

_PADDED_PAIRS = 8
_FIXED_POINT = 2.0**44


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.tanh()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> Tensor:
        return cotangent * (1 - ctx.saved_tensors[0].tanh() ** 2)


class OnceDifferentiable(HotSpot):
    """A kernel whose backward pass autograd cannot see into."""

    def plain(self, x: Tensor) -> Tensor:
        return x.tanh()

    def native(self, x: Tensor) -> Tensor:
        return _Tanh.apply(x)


@torch.library.custom_op("forcebench_pitfalls::tanh", mutates_args=())
def _tanh(x: Tensor) -> Tensor:
    return x.tanh()


_tanh.register_fake(torch.empty_like)
_tanh.register_autograd(
    lambda ctx, cotangent: cotangent * (1 - ctx.saved_tensors[0] ** 2),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output),
)


class BackwardOnlyOp(nn.Module):
    """A sound custom op, for reverse mode to any order."""

    def forward(self, x: Tensor) -> Tensor:
        return _tanh(x)


class FixedPoint(nn.Module):
    """Rounds to fixed point, with a `detach` that lets the derivative through: a sound model."""

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.silu(x)
        return x + ((x * _FIXED_POINT).round() / _FIXED_POINT - x).detach()


ACTIVATIONS = {
    "once_differentiable": OnceDifferentiable,
    "backward_only_op": BackwardOnlyOp,
    "fixed_point": FixedPoint,
}


def with_activation(trap: str, **sizes: Any) -> SchNet:
    model = SchNet(**sizes)
    if trap == "once_differentiable_last":
        # Nothing trainable follows, so PyTorch sees no second derivative to refuse.
        model.head.network.append(OnceDifferentiable())
        return model
    for interaction in model.interactions:
        interaction.filter[1] = ACTIVATIONS[trap]()  # type: ignore[operator, assignment]
    return model


class PaddedSchNet(SchNet):
    """Pads its pairs with the first atom and itself, and masks them before or after the root."""

    def __init__(self, mask_first: bool = False, **sizes: Any) -> None:
        super().__init__(**sizes)
        self.mask_first = mask_first

    def topology(self, batch: Batch) -> Topology:
        topology = super().topology(batch)
        topology["is_real"] = torch.ones_like(topology["first"], dtype=torch.bool)
        for name in ("first", "second", "shifts", "is_real"):
            real = topology[name]
            topology[name] = torch.cat([real, real.new_zeros(_PADDED_PAIRS, *real.shape[1:])])
        return topology

    def distances(self, batch: Batch, pairs: Topology) -> Tensor:
        vectors = self.vectors(batch, pairs["first"], pairs["second"], pairs["shifts"])
        if self.mask_first:
            return lengths(torch.where(pairs["is_real"][:, None], vectors, self.cutoff))
        return torch.where(pairs["is_real"], lengths(vectors), self.cutoff)
