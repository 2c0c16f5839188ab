"""Other people's software: a folder for each package of models, and the engines that call us.

This is the registry. A folder is in it if its `__init__.py` defines `PACKAGE`. `launch` reads it
before the trainer has set up its threads, so neither this file nor those import torch.
"""

import pkgutil
import sys
from dataclasses import dataclass, field
from importlib import import_module

from forcebench.core.progress import say as say
from forcebench.errors import InputError


@dataclass(frozen=True)
class CheckpointFormat:
    reader: str  # the module whose `Checkpoint` is an `Extractor`, or else with a `wrapped_model`
    families: dict[str, str]  # for each of our families, the module that maps the weights
    suffixes: tuple[str, ...]
    marks: tuple[bytes, ...]  # words that only this package's pickles hold
    unreadable: dict[str, str] = field(default_factory=dict)  # suffixes, with what to do instead


@dataclass(frozen=True)
class Package:
    """With neither an `adapter` nor a `call`, only the e3nn modules in its models are replaced."""

    name: str  # of its distribution
    tried: str  # the version in `peers/`
    peer: str  # the environment in `.peers` that has it
    module: str  # which defines the classes
    classes: tuple[str, ...]  # of its whole models, with their subclasses
    commands: tuple[str, ...] = ()
    adapter: str | None = None  # an `Adapter`, with which one of our models does the work
    call: str | None = None  # or a class that stands in for the model's call in its own way
    overrides: str | None = None  # the `Overrides` for those of its models that it serves
    checkpoints: CheckpointFormat | None = None
    trainer: str | None = None  # for `task=trainer`: the module with `requested` and `calculator`
    # The module of a calculator that hides its model, and our `HiddenModel` for it.
    hidden_model: tuple[str, str] | None = None

    @property
    def import_name(self) -> str:
        return self.module.partition(".")[0]

    def version(self) -> str:
        from importlib.metadata import PackageNotFoundError, version

        try:
            return version(self.name)
        except PackageNotFoundError:
            return "of an unknown version"

    def loaded_classes(self) -> tuple[type, ...]:
        module = sys.modules.get(self.module)
        return tuple(getattr(module, name) for name in self.classes if hasattr(module, name))


def package_of(model: object) -> Package | None:
    return next((p for p in PACKAGES.values() if isinstance(model, p.loaded_classes())), None)


def checkpoint_formats() -> dict[str, tuple[Package, CheckpointFormat]]:
    """By the family of ours that they hold weights for."""
    return {
        family: (package, package.checkpoints)
        for package in PACKAGES.values()
        if package.checkpoints
        for family in package.checkpoints.families
    }


def checkpoint_format(family: str) -> tuple[Package, CheckpointFormat]:
    if family not in (formats := checkpoint_formats()):
        raise InputError(f"checkpoints exist for {', '.join(formats)}, not for {family!r}")
    return formats[family]


def _discovered() -> dict[str, Package]:
    folders = [found.name for found in pkgutil.iter_modules(__path__) if found.ispkg]
    modules = {name: import_module(f"{__name__}.{name}") for name in folders}
    return {name: module.PACKAGE for name, module in modules.items() if hasattr(module, "PACKAGE")}


PACKAGES = _discovered()
