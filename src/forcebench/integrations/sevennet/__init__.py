"""SevenNet."""

from forcebench.integrations import CheckpointFormat, Package

PACKAGE = Package(
    name="sevenn",
    tried="0.13.0",
    peer="pretrained",
    module="sevenn.nn.sequential",
    classes=("AtomGraphSequential",),
    commands=("sevenn",),
    trainer=f"{__name__}.trainer",
    checkpoints=CheckpointFormat(
        reader=f"{__name__}.checkpoint",
        families={},
        suffixes=(".pth",),
        marks=(b"num_convolution_layer", b"sevenn.nn"),
    ),
)
