"""Smooth particle-mesh Ewald (Essmann et al. 1995), with a learnable charge per element."""

from .model import COULOMB, PME

__all__ = ["COULOMB", "PME"]
