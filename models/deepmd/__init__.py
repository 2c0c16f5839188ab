"""DeepPot-SE (Zhang et al. 2018): DeePMD-kit's `se_e2_a` descriptor and energy fitting net."""

from .model import DeepPot

__all__ = ["DeepPot"]
