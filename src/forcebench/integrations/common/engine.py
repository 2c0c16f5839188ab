"""What runs a model in `task=simulation`: our calculator, a peer, or LAMMPS."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ase import Atoms
from numpy.typing import NDArray
from torch import nn

from forcebench.errors import Unsupported

Results = dict[str, Any]  # `energy`, `forces` and perhaps `stress`, as ASE has them
Step = Callable[[NDArray[np.float64]], Results]  # from the positions


@dataclass
class Request:
    atoms: Atoms
    stress: bool
    model: Callable[[], nn.Module]  # the cell's, built when it is first asked for
    loaded: Callable[[], nn.Module]  # the same, as `forcebench.load` gives it
    kept: Callable[[str, Callable[[Path], object]], Path]  # a file that this model's cells share
    cleanup: ExitStack


@dataclass
class Engine:
    """A `strategy=` that takes whole structures, and finds their neighbours itself."""

    # What other tasks give to a strategy.
    model: nn.Module | None = None
    stress: bool = False

    own_limit: ClassVar[float] = 0.0  # for the errors of a peer that approximates in any dtype

    def __post_init__(self) -> None:
        if self.model is not None:
            raise Unsupported("this strategy is a whole engine, and serves only task=simulation")

    def start(self, request: Request) -> Step:
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        return {}


def ase_step(request: Request, calculator: Any) -> Step:
    atoms = request.atoms
    atoms.calc = calculator

    def step(positions: NDArray[np.float64]) -> Results:
        atoms.positions = positions
        # The stress first, or a calculator may compute twice.
        results = {"stress": atoms.get_stress()} if request.stress else {}
        return results | {"forces": atoms.get_forces(), "energy": atoms.get_potential_energy()}

    return step
