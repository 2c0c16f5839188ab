"""The host's processor."""

import os
import platform
from collections.abc import Callable
from typing import Any

import torch

from forcebench.core.machine import processor_name, usable_cores
from forcebench.errors import Unavailable
from forcebench.targets import Target, Usage
from forcebench.targets.events import profiled_usage

_AS_TORCH = {"none": "default"}


class Cpu(Target):
    device = torch.device("cpu")

    def __init__(self, instruction_set: str | None = None) -> None:
        """Only confirms the instruction set, which the runner chooses before torch is loaded."""
        running = torch.backends.cpu.get_cpu_capability().lower()
        if instruction_set and running not in (instruction_set, _AS_TORCH.get(instruction_set)):
            raise Unavailable(
                f"this torch runs the instruction set {running}, not {instruction_set}"
            )

    def synchronize(self) -> None:
        """Nothing to wait for: a call returns when its work is done."""

    def observe(self, *work: Callable[[], object]) -> Usage:
        return profiled_usage(work)

    def hardware(self) -> dict[str, Any]:
        return host_hardware()


def host_hardware() -> dict[str, Any]:
    return {
        "cpu": processor_name() or platform.processor() or platform.machine(),
        "cores": usable_cores(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "instruction_set": torch.backends.cpu.get_cpu_capability(),
    }
