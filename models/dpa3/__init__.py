"""DPA-3 (Zhang et al. 2025): message passing on the graph of atoms and on its line graph."""

from .model import DPA3

__all__ = ["DPA3"]
