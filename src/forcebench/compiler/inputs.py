"""A model's state and a batch as one flat list of tensors, which is what a graph takes."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn

from forcebench.batch import TENSOR_FIELDS, Batch
from forcebench.derivatives import Outputs, by_autograd

# Which axes of a batch's tensors vary, by the name that ties them together.
_BATCH_AXES: dict[str, tuple[str | None, ...]] = {
    "numbers": ("atoms",),
    "structure": ("atoms",),
    "positions": ("atoms", None),
    "cell": ("structures", None, None),
    "pbc": ("structures", None),
    "edges": (None, "edges"),
    "shifts": ("edges", None),
}


@dataclass(frozen=True)
class Inputs:
    """`tensors` holds the model's state, the batch's fields, then each module's topology."""

    model: nn.Module
    cutoff: float | None
    state: tuple[str, ...]
    topology: tuple[tuple[nn.Module, str], ...]
    tensors: list[Tensor]
    differentiated: tuple[int, ...]

    @classmethod
    def gather(cls, model: nn.Module, batch: Batch) -> "Inputs":
        state = dict(chain(model.named_parameters(), model.named_buffers()))
        topology = {
            (module, name): tensor
            for module, tensors in batch._topologies.items()
            for name, tensor in tensors.items()
        }
        fields = (getattr(batch, name) for name in TENSOR_FIELDS)
        tensors = [_dense(x) for x in chain(state.values(), fields, topology.values())]
        wanted = [slot for slot, tensor in enumerate(tensors) if tensor.requires_grad]
        differentiated = tuple(wanted) if torch.is_grad_enabled() else ()
        return cls(model, batch.cutoff, tuple(state), tuple(topology), tensors, differentiated)

    def kind(self) -> Hashable:
        """All that a trace depends on, but for the sizes that may vary."""
        return (
            self.state,
            self.topology,
            self.differentiated,
            tuple(module.training for module in self.model.modules()),
            tuple(tensor.shape for tensor in self.tensors[: len(self.state)]),
            tuple((tensor.dtype, tensor.device, tensor.ndim) for tensor in self.tensors),
            torch.get_num_threads(),
        )

    def axes(self) -> list[tuple[str | None, ...]]:
        """For each tensor, a name for every axis that may vary and None for every fixed one."""
        axes: list[tuple[str | None, ...]] = [
            (None,) * tensor.ndim for tensor in self.tensors[: len(self.state)]
        ]
        axes += [_BATCH_AXES[name] for name in TENSOR_FIELDS]
        for slot in range(len(axes), len(self.tensors)):
            tensor = self.tensors[slot]
            # Only floating-point topology, such as shifts, ends in an axis of components.
            fixed = int(tensor.is_floating_point() and tensor.ndim > 1)
            axes.append((*(f"{slot}.{k}" for k in range(tensor.ndim - fixed)), *[None] * fixed))
        return axes

    def evaluate(self, tensors: list[Tensor], stress: bool) -> Outputs:
        """Energy and its derivatives, with `tensors` standing in for the real ones."""
        remaining = iter(tensors)
        state = {name: next(remaining) for name in self.state}
        batch = Batch(**{name: next(remaining) for name in TENSOR_FIELDS}, cutoff=self.cutoff)
        for module, name in self.topology:
            batch._topologies.setdefault(module, {})[name] = next(remaining)
        return by_autograd(
            lambda moved: torch.func.functional_call(self.model, state, (moved,)), batch, stress
        )


def _dense(tensor: Tensor) -> Tensor:
    """Compiled code assumes row-major strides; `contiguous` leaves those of unit axes alone."""
    tensor = tensor.contiguous()
    return tensor.view(-1).view(tensor.shape) if 1 in tensor.shape else tensor
