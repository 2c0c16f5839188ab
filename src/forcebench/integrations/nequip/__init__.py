"""NequIP."""

from forcebench.integrations import CheckpointFormat, Package

PACKAGE = Package(
    name="nequip",
    tried="0.19.1",
    peer="nequip",
    module="nequip.nn.graph_model",
    classes=("GraphModel",),
    commands=("nequip-train",),
    trainer=f"{__name__}.trainer",
    checkpoints=CheckpointFormat(
        reader=f"{__name__}.checkpoint",
        families={},
        suffixes=(".ckpt", ".nequip.zip"),
        marks=(b"info_dict", b"nequip.nn"),
        unreadable={".pt2": "is compiled, which hides the layers: use the file that it came from"},
    ),
)
