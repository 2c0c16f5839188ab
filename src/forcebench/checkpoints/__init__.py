"""Weights in and out of upstream's checkpoint formats. `docs/upstream.md` is the guide.

`extract` runs in upstream's interpreter and turns a checkpoint into plain data, which `mapping`
puts into our models, and back. What differs between packages is in `integrations`.
"""

from forcebench.checkpoints.transfer import (
    convert,
    export_checkpoint,
    import_checkpoint,
    load_converted,
    load_upstream,
)

__all__ = ["convert", "export_checkpoint", "import_checkpoint", "load_converted", "load_upstream"]
