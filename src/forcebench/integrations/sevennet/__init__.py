"""SevenNet."""

from forcebench.integrations import Package

PACKAGE = Package(
    name="sevenn",
    tried="0.13.0",
    peer="pretrained",
    module="sevenn.nn.sequential",
    classes=("AtomGraphSequential",),
    commands=("sevenn",),
)
