"""The packages whose models can be accelerated. A new one is a row here and an adapter."""

import sys
from dataclasses import dataclass

BY_MODULE = "forcebench.accelerating.equivariant.call:ReplacedCall"


@dataclass(frozen=True)
class Package:
    name: str  # of its distribution
    tried: str  # the version in `peers/`
    module: str  # which defines the classes
    classes: tuple[str, ...]  # of its whole models, with their subclasses
    adapter: str  # empty if `call` needs none
    call: str = "forcebench.accelerating.calls:AcceleratedCall"  # stands in for the model's call

    def version(self) -> str:
        from importlib.metadata import PackageNotFoundError, version

        try:
            return version(self.name)
        except PackageNotFoundError:
            return "of an unknown version"

    def loaded_classes(self) -> tuple[type, ...]:
        module = sys.modules.get(self.module)
        return tuple(getattr(module, name) for name in self.classes if hasattr(module, name))


PACKAGES = (
    Package(
        "mace-torch",
        "0.3.17",
        "mace.modules.models",
        ("MACE", "AtomicDipolesMACE", "AtomicDielectricMACE", "EnergyDipolesMACE"),
        "forcebench.accelerating.mace:MaceAdapter",
    ),
    Package(
        "torchmd-net",
        "3.1.0",
        "torchmdnet.models.model",
        ("TorchMD_Net",),
        "forcebench.accelerating.torchmd:TorchMDAdapter",
    ),
    Package(
        "deepmd-kit",
        "3.2.0",
        "deepmd.pt.model.model.model",
        ("BaseModel",),
        "forcebench.accelerating.deepmd:DeePMDAdapter",
    ),
    Package("sevenn", "0.13.0", "sevenn.nn.sequential", ("AtomGraphSequential",), "", BY_MODULE),
    Package("nequip", "0.19.1", "nequip.nn.graph_model", ("GraphModel",), "", BY_MODULE),
    Package(
        "torch-pme",
        "0.5.0",
        "torchpme.calculators.pme",
        ("PMECalculator",),
        "",
        "forcebench.accelerating.torchpme:CachedCall",
    ),
)


def package_of(model: object) -> Package | None:
    return next((each for each in PACKAGES if isinstance(model, each.loaded_classes())), None)


def say(line: str) -> None:
    """Not through `logging` or `warnings`, which the trainers redirect and filter."""
    print(f"forcebench: {line}", file=sys.stderr, flush=True)
