"""The structures that a cell runs on. Each system is a function that returns a `Workload`."""

from collections.abc import Mapping
from typing import Any

from forcebench.core.settings import instantiate
from forcebench.systems.workload import Workload

__all__ = ["Workload", "build_workload"]


def build_workload(system_config: Mapping[str, Any], seed: int) -> Workload:
    """Call the config's `_target_`. The same config and seed give the same structures."""
    return instantiate(system_config, seed=seed)
