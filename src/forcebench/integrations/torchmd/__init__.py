"""TorchMD-Net."""

from forcebench.integrations import CheckpointFormat, Package

PACKAGE = Package(
    name="torchmd-net",
    tried="3.1.0",
    peer="torchmd",
    module="torchmdnet.models.model",
    classes=("TorchMD_Net",),
    commands=("torchmd-train",),
    adapter=f"{__name__}.call:TorchMDAdapter",
    trainer=f"{__name__}.trainer",
    checkpoints=CheckpointFormat(
        reader=f"{__name__}.checkpoint",
        families=dict.fromkeys(("tensornet", "schnet"), f"{__name__}.weights"),
        suffixes=(".ckpt",),
        marks=(b"hyper_parameters",),
    ),
)
