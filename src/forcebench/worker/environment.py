"""The software that a cell ran on, and the identity of its cached references."""

import hashlib
import json
import platform
import sys
from importlib import metadata, util
from pathlib import Path
from typing import Any

import torch

from forcebench.targets import Target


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
    if not config["model"]["_target_"].startswith("forcebench.models."):
        return None
    settings = [
        [config[key] for key in ("model", "task", "target", "dtype", "seed", "threads")],
        sorted(f"{each.name} {each.version}" for each in metadata.distributions()),
        [sys.version, torch.__version__, torch.version.git_version, target.hardware()],
    ]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for file in [*_source_files(), *([Path(checkpoint)] if checkpoint else [])]:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def _source_files() -> list[Path]:
    # In a checkout the models lie outside the package's folder.
    specs = filter(None, map(util.find_spec, ("forcebench", "forcebench.models")))
    folders = [Path(each) for spec in specs for each in spec.submodule_search_locations or ()]
    return [file for folder in folders for file in sorted(folder.rglob("*.py"))]
