"""NequIP."""

from forcebench.integrations import Package

PACKAGE = Package(
    name="nequip",
    tried="0.19.1",
    peer="nequip",
    module="nequip.nn.graph_model",
    classes=("GraphModel",),
    commands=("nequip-train",),
)
