"""The code, software and hardware that a cell ran on, and the identity of its cached references."""

import math
import platform
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from forcebench.core.cache import digest, file_hash
from forcebench.core.machine import processor
from forcebench.targets import Target
from forcebench.worker.code import code_hash, own_sources

_OWN_MODELS = ("forcebench.models.", "forcebench.integrations.")


def describe(job: dict[str, Any], target: Target) -> dict[str, Any]:
    """Call it last: a package counts once it is imported, and may have changed torch's flags."""
    config, started = job["config"], job.get("started", math.inf)
    imported = {
        module: names
        for module, names in metadata.packages_distributions().items()
        if module in sys.modules
    }
    built_here = {module for module, names in imported.items() if any(map(_is_from_source, names))}
    packages = sorted({name for names in imported.values() for name in names})
    # Any other checkpoint was converted when the run began, and the runner knows its hash.
    checkpoint = config["model"].get("peer") and job.get("checkpoint")
    return {
        **({"checkpoint": file_hash(Path(checkpoint))} if checkpoint else {}),
        "code": code_hash(started),
        "sources": own_sources(started, built_here),
        "processor": processor(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torch_build": torch.version.git_version,
        "packages": {name: metadata.version(name) for name in packages},
        "threads": torch.get_num_threads(),
        "allocator": config.get("allocator"),
        "tf32": torch.get_float32_matmul_precision() != "highest",
        "hardware": target.hardware(),
    }


def _is_from_source(package: str) -> bool:
    """Installed from a folder or a repository, whose commits share one version."""
    origin = metadata.distribution(package).read_text("direct_url.json") or ""
    return '"dir_info"' in origin or '"vcs_info"' in origin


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
        [code_hash(), processor()],
        checkpoint and file_hash(Path(checkpoint)),
    ]
    return digest(sources)
