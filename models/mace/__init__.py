"""MACE (Batatia et al. 2022), with the variants of the MACE-MP-0 and MACE-OFF23 families."""

from .model import MACE

__all__ = ["MACE"]
