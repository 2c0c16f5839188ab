"""torch-pme."""

from forcebench.integrations import Package

PACKAGE = Package(
    name="torch-pme",
    tried="0.5.0",
    peer="torchmd",
    module="torchpme.calculators.pme",
    classes=("PMECalculator",),
    call=f"{__name__}.call:CachedCall",
)
