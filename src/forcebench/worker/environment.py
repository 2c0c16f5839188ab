"""The software that a cell ran on, and the identity of its cached references."""

import hashlib
import platform
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from forcebench.core.cache import digest
from forcebench.core.installation import source_of
from forcebench.targets import Target

_OWN_MODELS = ("forcebench.models.", "forcebench.integrations.")


def describe(config: dict[str, Any], target: Target) -> dict[str, Any]:
    """Call it last: a package counts once it is imported, and may have changed torch's flags."""
    imported = {
        name
        for module, names in metadata.packages_distributions().items()
        if module in sys.modules
        for name in names
    }
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torch_build": torch.version.git_version,
        "packages": {name: metadata.version(name) for name in sorted(imported)},
        "threads": torch.get_num_threads(),
        "allocator": config.get("allocator"),
        "tf32": torch.get_float32_matmul_precision() != "highest",
        "hardware": target.hardware(),
    }


def reference_identity(
    config: dict[str, Any], checkpoint: str | None, target: Target
) -> str | None:
    """None for a model from outside the package: there is no telling what its code depends on."""
    if not config["model"]["_target_"].startswith(_OWN_MODELS):
        return None
    sources = [
        [config[key] for key in ("model", "task", "target", "dtype", "seed", "threads")],
        sorted(f"{each.name} {each.version}" for each in metadata.distributions()),
        [sys.version, torch.__version__, torch.version.git_version, target.hardware()],
        source_of("", "models"),  # in a checkout the models lie outside the package's folder
        checkpoint and hashlib.sha256(Path(checkpoint).read_bytes()).hexdigest(),
    ]
    return digest(sources)
