"""Weights in and out of upstream's checkpoint formats. `docs/upstream.md` is the guide.

`extractors/` runs in upstream's interpreter and turns a checkpoint into plain data. The modules
here map that data onto our models, and back.
"""

from .transfer import convert, export_checkpoint, import_checkpoint, load, load_upstream

__all__ = ["convert", "export_checkpoint", "import_checkpoint", "load", "load_upstream"]
