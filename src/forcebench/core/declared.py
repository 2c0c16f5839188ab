"""What a model may offer, and the only place that asks. `docs/conventions.md` has the table."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor, nn

from forcebench.errors import InputError

if TYPE_CHECKING:
    from forcebench.core.batch import Batch, Topology
    from forcebench.core.derivatives import Outputs
    from forcebench.core.frames import Frame
    from forcebench.core.padding import Padding


class ModelProtocol(Protocol):
    """Only `cutoff` and `forward` are needed. Nothing has to derive from this class."""

    cutoff: float  # Å
    elements: Sequence[int]  # the atomic numbers that it knows
    long_range: bool  # whether it sees beyond its cutoff
    atoms_for_layers: int  # with fewer, a strategy is faster than its `layers_for_simulation`
    most_neighbours: dict[int, int]  # by atomic number, if it refuses an atom that has more
    # What `forward` returns beside `energy` for a compiled graph to keep, by each atom's shape.
    atomic_outputs: dict[str, tuple[int, ...]] | None

    def forward(self, batch: "Batch") -> "Tensor | Outputs":
        """One energy for each structure, or `energy`, `forces` and perhaps `stress`."""

    # On any submodule.

    def topology(self, batch: "Batch") -> "Topology":
        """What follows from all but the positions, such as an order of the edges or a charge."""

    def padded_topology(self, topology: "Topology", padding: "Padding") -> "Topology":
        """The entries of `topology` that grow when the batch is filled up for a CUDA graph."""

    def portable_topology(self, batch: "Batch", pairs: "Topology") -> "Topology":
        """`topology` inside an exported graph, in ops whose shapes do not depend on values."""

    def radial_functions(
        self, distances: Tensor, kinds: Tensor | None
    ) -> Iterator[Tensor | tuple[Tensor, Tensor]]:
        """Each network of one distance, for a table: its result, or the two factors of that."""

    def radial_kinds(self, topology: "Topology") -> Tensor | None:
        """Which of those networks each pair has, where they depend on its elements."""

    def radial_variable(self, distances: Tensor) -> Tensor:
        """What those networks and `lookups` take in place of a distance: it rises with that."""

    # On the model itself.

    def portable_pairs(self, batch: "Batch") -> "Topology":
        """What an exported graph is given, beside the atoms and their cells."""

    def layers_for_simulation(self) -> Any:
        """Its `frozen.layers.Layers`. It is called on a copy whose weights never change."""

    def periodic_simulation(self, skin: float) -> "Callable[[Frame], Outputs]":
        """For a model that sees beyond its cutoff and so has no layers; on such a copy too."""

    def makers_compile(self, stress: bool) -> "Callable[[Batch], Outputs]":
        """The model under the compile recipe of its package."""

    def package_model(self) -> tuple[nn.Module, dict[str, Any]]:
        """The upstream model that it wraps, and what to change in that model's settings."""

    def with_weights(self) -> nn.Module:
        """Its submodule `native`, on the weights of the upstream model that it holds."""

    def untimed_work(self, batch: "Batch") -> Callable[[], object] | None:
        """Work that a package repeats in each call and our models do once, to be timed apart."""


def offered(module: Any, method: str) -> Callable[..., Any] | None:
    """That method of `ModelProtocol`. An attribute or a submodule of the same name is none."""
    assert method in vars(ModelProtocol), method
    return getattr(module, method) if callable(getattr(type(module), method, None)) else None


def offering(model: nn.Module, method: str) -> list[Any]:
    """The modules of the model that have that method."""
    return [module for module in plain_model(model).modules() if offered(module, method)]


def plain_model(module: nn.Module) -> nn.Module:
    """The model that a prepared module stands in for, and which is not among its modules."""
    return getattr(module, "_plain_model", module)


def declared_cutoff(model: Any) -> float | None:
    """None for a model that takes any list, as `prepare` allows."""
    cutoff = getattr(model, "cutoff", None)
    return None if cutoff is None else float(cutoff)


def cutoff_of(model: Any) -> float:
    if (cutoff := declared_cutoff(model)) is None:
        raise InputError(f"{type(model).__name__} needs a `cutoff` attribute, in Å")
    return cutoff


def declared_elements(model: nn.Module) -> list[int]:
    """The atomic numbers in `model.elements`; none if that is missing or means something else."""
    try:
        return [int(number) for number in getattr(model, "elements", ())]
    except (TypeError, ValueError):
        return []


def atoms_for_layers(model: Any) -> int:
    return int(getattr(model, "atoms_for_layers", 0))


def most_neighbours(model: Any) -> dict[int, int]:
    return found if isinstance(found := getattr(model, "most_neighbours", None), dict) else {}


def atomic_outputs(model: Any) -> dict[str, tuple[int, ...]]:
    return found if isinstance(found := getattr(model, "atomic_outputs", None), dict) else {}


def is_long_range(model: Any) -> bool:
    return bool(getattr(model, "long_range", False))


def first_tensor(model: nn.Module) -> Tensor:
    """The first in floating point, whose dtype and device a batch must have."""
    tensors = chain(model.parameters(), model.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: value for name, value in model.named_parameters() if value.requires_grad}
