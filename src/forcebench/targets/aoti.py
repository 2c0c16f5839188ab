"""An AOTInductor package, on the CPU."""

from collections.abc import Callable
from dataclasses import replace

from forcebench.exporting.formats import aoti
from forcebench.targets import Usage
from forcebench.targets.exported import ExportTarget


class Aoti(ExportTarget):
    form = aoti

    def observe(self, *work: Callable[[], object]) -> Usage:
        """A package allocates through torch, but multiplies out of the profiler's sight."""
        return replace(super().observe(*work), matmul_flops=None)
