"""A step as a simulation takes it: new positions in, and the results as NumPy arrays out."""

from collections.abc import Mapping
from typing import Any

from forcebench.core.settings import require_positive


class Simulation:
    """No `Task`, since an engine and not the harness holds the model and its neighbour list.

    For a model that approximates a sum, `converged` has the settings that give the reference, and
    `force_error` the root-mean-square error that is allowed, relative to the forces.
    """

    def __init__(
        self,
        stress: bool = True,
        timestep: float = 1.0,
        converged: Mapping[str, Any] | None = None,
        force_error: float = 0.0,
    ) -> None:
        require_positive("task.timestep", timestep)
        require_positive("task.force_error", force_error, or_zero=True)
        self.stress, self.timestep = stress, timestep
        self.converged, self.force_error = dict(converged or {}), force_error
