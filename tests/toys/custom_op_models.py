"""A custom op that has only a backward, and a model that needs more of it.

Import this by name alone. Tests also load `faulty_models` by its path, and a second registration
of an op frees the first, whose next call can crash the process.
"""

import torch
from faulty_models import ForwardModeThroughLayerNorm


@torch.library.custom_op("custom_op_models::tanh", mutates_args=())
def tanh_op(values: torch.Tensor) -> torch.Tensor:
    return values.tanh()


tanh_op.register_autograd(
    lambda context, gradient: gradient * (1 - context.saved_tensors[0] ** 2),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output),
)


class ForwardModeThroughCustomOp(ForwardModeThroughLayerNorm):
    def __init__(self):
        super().__init__()
        del self.norm
        self.norm = tanh_op
