"""The cells of the suites, as asv benchmarks."""

from forcebench.regressions.benchmarks import Cells, Watched

__all__ = ["Cells", "Watched"]
