"""Gradient-checked benchmarks of force training for machine-learned interatomic potentials."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forcebench.audit import check
    from forcebench.batch import Batch
    from forcebench.calculator import Calculator
    from forcebench.portable import export
    from forcebench.prepared import prepare

__all__ = ["Batch", "Calculator", "check", "export", "prepare"]

# Loaded on first use, so that the command line and the reports start without torch.
_HOMES = {
    "Batch": "forcebench.batch",
    "Calculator": "forcebench.calculator",
    "check": "forcebench.audit",
    "export": "forcebench.portable",
    "prepare": "forcebench.prepared",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'forcebench' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
