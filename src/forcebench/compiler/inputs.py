"""A model's state and a batch as one flat list of tensors, which is what a graph takes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import chain, count

import torch
from torch import Tensor, nn

from forcebench._torch.views import Substitution, functional_view
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.errors import InputError, Unsupported
from forcebench.guard import ModelGuard
from forcebench.kernels.fusable import with_kernels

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
    """`tensors` holds the model's state, the batch's fields, then each module's topology.

    `owned` are the model's own tensors at `guard.tensor_paths`, and `ties` their slots.
    """

    guard: ModelGuard
    kernels: bool
    owned: list[Tensor]
    ties: tuple[int, ...]
    cutoff: float | None
    topology: tuple[tuple[nn.Module, str], ...]
    tensors: list[Tensor]
    differentiated: tuple[int, ...]

    @classmethod
    def gather(cls, model: nn.Module, batch: Batch, kernels: bool = False) -> "Inputs":
        inputs = cls.under(ModelGuard(model), batch, kernels)
        if inputs is None:
            raise InputError("the model was changed, by another thread, while it was being read")
        return inputs

    @classmethod
    def under(cls, guard: ModelGuard, batch: Batch, kernels: bool = False) -> "Inputs | None":
        """None if the model is no longer as it was read."""
        if (owned := guard.tensors()) is None:
            return None
        if type(batch) is not Batch:
            own = {x.name for x in fields(batch)} - {x.name for x in fields(Batch)}
            if extra := sorted(own & guard.names):
                raise Unsupported(f"a graph takes only the fields of Batch, and not {extra[0]}")
        if extra := sorted(guard.names.intersection(chain(*map(vars, owned)))):
            raise Unsupported(
                f"a graph does not see {extra[0]}, an attribute of a tensor: keep it on the module"
            )
        state = dict(zip(map(id, owned), owned, strict=True))
        ties = tuple(map(dict(zip(state, count())).__getitem__, map(id, owned)))
        topology = {
            (module, name): tensor
            for module, tensors in batch._topologies.items()
            for name, tensor in tensors.items()
        }
        given = (getattr(batch, name) for name in TENSOR_FIELDS)
        tensors = [dense(x) for x in chain(state.values(), given, topology.values())]
        wanted = [slot for slot, tensor in enumerate(tensors) if tensor.requires_grad]
        differentiated = tuple(wanted) if torch.is_grad_enabled() else ()
        return cls(
            guard, kernels, owned, ties, batch.cutoff, tuple(topology), tensors, differentiated
        )

    @property
    def model(self) -> nn.Module:
        return self.guard.model

    @cached_property
    def state(self) -> tuple[str, ...]:
        """The first path of each of the model's tensors."""
        paths = dict(zip(self.ties[::-1], self.guard.tensor_paths[::-1], strict=True))
        return tuple(paths[slot] for slot in range(len(paths)))

    def kind(self) -> Hashable:
        """All that a trace depends on, but for `guard` and the sizes that may vary."""
        return (
            self.ties,
            self.cutoff,
            self.topology,
            tuple(self._topology_axes()),
            self.differentiated,
            tuple(tensor.shape for tensor in self.owned),
            tuple((tensor.dtype, tensor.device, tensor.ndim) for tensor in self.tensors),
            torch.get_default_dtype(),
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

    def stand_ins(self, tensors: Sequence[Tensor]) -> dict[int, Tensor]:
        return {id(own): tensors[slot] for own, slot in zip(self.owned, self.ties, strict=True)}

    def batch(self, tensors: Sequence[Tensor]) -> Batch:
        remaining = iter(tensors[len(self.state) :])
        batch = Batch.of([next(remaining) for _ in TENSOR_FIELDS], self.cutoff)
        for module, name in self.topology:
            batch._topologies.setdefault(module, {})[name] = next(remaining)
        return batch

    def view(self, tensors: Sequence[Tensor]) -> nn.Module:
        """Of the model, with `tensors` standing in for the real ones."""
        return functional_view(self.model, self.stand_ins(tensors))

    def run(self, view: nn.Module, tensors: Sequence[Tensor], batch: Batch) -> Tensor | Outputs:
        with Substitution(self.stand_ins(tensors)):
            return (with_kernels(view) if self.kernels else view)(batch)

    def evaluate(self, tensors: list[Tensor], stress: bool) -> Outputs:
        """A buffer that the model assigns anew takes its place in `tensors`."""
        view, batch = self.view(tensors), self.batch(tensors)
        outputs = by_autograd(partial(self.run, view, tensors), batch, stress)
        buffers = dict(view.named_buffers())
        tensors[: len(self.state)] = map(buffers.get, self.state, tensors)
        return outputs


def dense(tensor: Tensor) -> Tensor:
    """Compiled code assumes row-major strides; `contiguous` leaves those of unit axes alone."""
    tensor = tensor.contiguous()
    return tensor.view(-1).view(tensor.shape) if 1 in tensor.shape else tensor
