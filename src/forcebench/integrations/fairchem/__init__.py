"""fairchem, the package of eSEN and UMA. Its backbones are the models: any head may follow one."""

from forcebench.integrations import Package

PACKAGE = Package(
    name="fairchem-core",
    tried="2.24.0",
    peer="fairchem",
    module="fairchem.core.models.uma.escn_md",
    classes=("eSCNMDBackbone",),
    commands=("fairchem",),
    overrides=f"{__name__}.esen:ESENOverrides",
)
