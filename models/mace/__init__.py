"""MACE (Batatia et al. 2022), with the variants of the MACE-MP-0 and MACE-OFF23 families."""

from .contraction import SymmetricContraction
from .convolution import TensorConvolution
from .harmonics import Harmonics
from .model import MACE

__all__ = ["MACE", "Harmonics", "SymmetricContraction", "TensorConvolution"]
