"""Building blocks that several families share. Those named here serve other models too."""

from .activations import Activation
from .convolution import FilterConvolution
from .linear import TallLinear
from .pairs import PairVectors, pair_topology

__all__ = ["Activation", "FilterConvolution", "PairVectors", "TallLinear", "pair_topology"]
