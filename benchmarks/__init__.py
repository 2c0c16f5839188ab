"""The cells of the suites, as asv benchmarks."""
