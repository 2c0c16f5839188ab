"""An ONNX file under ONNX Runtime, on the CPU."""

from collections.abc import Callable

from forcebench.exporting.formats import onnx
from forcebench.targets import UNOBSERVED, Usage
from forcebench.targets.exported import ExportTarget


class OnnxRuntime(ExportTarget):
    form = onnx

    def observe(self, *work: Callable[[], object]) -> Usage:
        """The runtime has an allocator of its own, and does not say how much of it is in use."""
        return UNOBSERVED
