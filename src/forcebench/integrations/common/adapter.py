"""What a package's adapter provides: its architecture, its calls, and probes for the checks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.derivatives import Outputs
from forcebench.errors import Unsupported
from forcebench.integrations.common.known import require_known_tree
from forcebench.integrations.common.plain import Arrays, Settings

_CONTAINERS = (nn.ModuleList, nn.ParameterList)

Arguments = dict[str, Any]


class Request(NamedTuple):
    """A call of the package's model, in our terms."""

    batch: Batch
    answer: Callable[[Outputs], Any]  # our outputs, as the package returns them
    forces: bool
    stress: bool
    training: bool  # whether the forces will be differentiated
    topology: Topology | None = None  # what the batch has no field for
    # Outputs that take passes of their own through our model, and keep no graph.
    further: Callable[[nn.Module, Batch], Outputs] | None = None
    hessian: bool = False  # whether `answer` differentiates the forces in the positions


class Adapter(ABC):
    """Raises `Unsupported` or `InputError` for a model or a call that it does not cover."""

    positions = "positions"  # the name of that argument, or of that entry in one
    # Switches whose results only its own forward gives. That then runs on our modules.
    need_own_forward: tuple[str, ...] = ()
    # The paths of attributes that a call writes before it reads them.
    set_by_each_call: tuple[str, ...] = ()
    # Methods that only make a new model, as `__init__` does, and which the guard need not follow.
    constructors: tuple[str, ...] = ()

    # A pattern for the paths of graphs that the package generates, which have no source.
    generated: str | None = None
    # Of torch's layers, those that the package builds in. A clip or a dropout can pass a check.
    torch_layers: tuple[type[nn.Module], ...] = ()

    def describe(self, model: Any) -> Settings:
        """The architecture of a model whose classes, code and settings are all known."""
        settings = self.architecture(model)
        self.require_known(model)
        return settings

    def require_known(self, model: nn.Module) -> None:
        require_known_tree(model, self.generated, (*_CONTAINERS, *self.torch_layers))

    @abstractmethod
    def architecture(self, model: Any) -> Settings:
        """For `checkpoints.mapping`, with `family` and `elements`."""

    def is_built_in(self, name: str) -> bool:
        """Whether our model is built from this tensor's values, instead of reading them anew."""
        return False

    def constants(self, model: Any) -> Arrays:
        """What else our model is built from."""
        return {}

    def outputs(self, native: Any, batch: Batch, topology: Topology) -> Outputs:
        """`energy`, without the atoms' `references` if those are given, and whatever else the
        package returns that is no derivative.
        """
        return {"energy": native(batch)}

    @abstractmethod
    def read(self, model: Any, call: Arguments) -> Request: ...

    @abstractmethod
    def probes(self, model: Any, call: Arguments) -> list[Arguments]:
        """Small training calls that are cut from this one, and ask for every output."""

    def quantities(self, result: Any) -> Outputs:
        """The tensors of the package's result, with `energy` and `forces` by those names."""
        return {name: value for name, value in result.items() if value is not None}

    def for_check(self, copy: nn.Module, dtype: torch.dtype) -> nn.Module:
        """Readies a copy whose tensors are in `dtype`."""
        return copy


def refuse(**given: object) -> None:
    for name, value in given.items():
        if value is not None and value is not False:
            raise Unsupported(f"only the package's own code takes {name}")


def require_all(conditions: dict[str, Tensor]) -> None:
    """With one wait for the device. Each key says what is wrong if its condition fails."""
    for reason, holds in zip(conditions, torch.stack([*conditions.values()]).tolist(), strict=True):
        if not holds:
            raise Unsupported(reason)


def batch_of(
    numbers: Tensor,
    structure: Tensor,
    positions: Tensor,
    edges: Tensor,
    offsets: Tensor,
    count: int,
) -> Batch:
    """Shifts are `offsets` in Å, on a unit cube: our stress is then the strain's gradient.

    That needs no cell, and holds for molecules too. The list must be symmetric.
    """
    cell = torch.eye(3, dtype=positions.dtype, device=positions.device).repeat(count, 1, 1)
    pbc = torch.ones(count, 3, dtype=torch.bool, device=positions.device)
    return Batch(numbers, structure, positions, cell, pbc, edges, offsets)
