"""Gradient-checked benchmarks of force training for machine-learned interatomic potentials."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forcebench.accelerating import accelerate
    from forcebench.checking import check
    from forcebench.checkpoints.loading import load
    from forcebench.core.batch import Batch
    from forcebench.exporting import export
    from forcebench.integrations.ase import Calculator
    from forcebench.integrations.torchsim import TorchSimModel as TorchSimModel
    from forcebench.preparing import prepare
    from forcebench.preparing.hessian import hessian

__all__ = ["Batch", "Calculator", "accelerate", "check", "export", "hessian", "load", "prepare"]

# Loaded on first use, so that the command line and the reports start without torch.
_HOMES = {
    "Batch": "forcebench.core.batch",
    "Calculator": "forcebench.integrations.ase",
    "TorchSimModel": "forcebench.integrations.torchsim",  # needs an extra, so not in __all__
    "accelerate": "forcebench.accelerating",
    "check": "forcebench.checking",
    "export": "forcebench.exporting",
    "hessian": "forcebench.preparing.hessian",
    "load": "forcebench.checkpoints.loading",
    "prepare": "forcebench.preparing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'forcebench' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
