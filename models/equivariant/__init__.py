"""Kernels that are generated from e3nn's own modules."""

from .convolution import Convolution

__all__ = ["Convolution"]
