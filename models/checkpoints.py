"""Our models, with weights from an upstream package's checkpoint. See `docs/upstream.md`."""

from forcebench.checkpoints import export_checkpoint, import_checkpoint

__all__ = ["export_checkpoint", "import_checkpoint"]
