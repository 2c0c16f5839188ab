"""A model's state and a batch as one flat list of tensors, which is what a graph takes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn

from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.derivatives import Outputs, by_autograd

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
            tuple(self._topology_axes()),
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
        return axes + self._topology_axes()

    def _topology_axes(self) -> list[tuple[str | None, ...]]:
        """Tables of one shape share their axes, which keeps products of sizes simple.

        Lists do not: two lengths are too often equal by chance.
        """
        axes: list[tuple[str | None, ...]] = []
        tables: dict[tuple[int, ...], int] = {}
        for slot, tensor in enumerate(self.tensors[len(self.tensors) - len(self.topology) :]):
            # Only floating-point topology, such as shifts, ends in an axis of components.
            fixed = int(tensor.is_floating_point() and tensor.ndim > 1)
            shape = tensor.shape[: tensor.ndim - fixed]
            owner = tables.setdefault(shape, slot) if len(shape) > 1 else slot
            axes.append((*(f"{owner}.{k}" for k in range(len(shape))), *[None] * fixed))
        return axes

    @property
    def names(self) -> list[str]:
        return [*self.state, *TENSOR_FIELDS, *(name for _, name in self.topology)]

    @property
    def device(self) -> torch.device:
        return self.tensors[len(self.state)].device

    def unflatten(self, tensors: Sequence[Tensor]) -> tuple[dict[str, Tensor], Batch]:
        """The model's state and the batch, with `tensors` standing in for the real ones."""
        remaining = iter(tensors)
        state = {name: next(remaining) for name in self.state}
        batch = Batch(**{name: next(remaining) for name in TENSOR_FIELDS}, cutoff=self.cutoff)
        for module, name in self.topology:
            batch._topologies.setdefault(module, {})[name] = next(remaining)
        return state, batch

    def evaluate(self, tensors: list[Tensor], stress: bool) -> Outputs:
        """A buffer that the model assigns anew takes its place in `tensors`."""
        state, batch = self.unflatten(tensors)
        outputs = by_autograd(
            lambda moved: torch.func.functional_call(self.model, state, (moved,)), batch, stress
        )
        tensors[: len(state)] = state.values()
        return outputs


def _dense(tensor: Tensor) -> Tensor:
    """Compiled code assumes row-major strides; `contiguous` leaves those of unit axes alone."""
    tensor = tensor.contiguous()
    return tensor.view(-1).view(tensor.shape) if 1 in tensor.shape else tensor
