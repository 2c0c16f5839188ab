"""The code, software and hardware that a cell ran on, and the identity of its cached references."""

import math
import platform
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from forcebench.core.cache import digest, file_hash
from forcebench.core.machine import processor
from forcebench.factories import own_module
from forcebench.targets import Target
from forcebench.worker.code import code_hash, edit_mark, file_hashes, own_sources

_OWN_MODELS = ("forcebench.models.", "forcebench.integrations.")


def describe(job: dict[str, Any], target: Target, read: Iterable[Path] = ()) -> dict[str, Any]:
    """Call it last: a package counts once it is imported, and may have changed torch's flags.

    `read` are the files that the user's model was built from.
    """
    config, started = job["config"], job.get("started", math.inf)
    versions = {
        name: edit_mark(vars(sys.modules[module]).get("__file__"), started) + metadata.version(name)
        for module, names in _imported().items()
        for name in names
    }
    found: dict[str, Any] = {"files": files} if (files := file_hashes(read, started)) else {}
    # Any other checkpoint was converted when the run began, and the runner knows its hash.
    if checkpoint := config["model"].get("peer") and job.get("checkpoint"):
        found["checkpoint"] = edit_mark(checkpoint, started) + file_hash(Path(checkpoint))
    return found | {
        "code": code_hash(started),
        "sources": _sources(config, started),
        "processor": processor(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torch_build": torch.version.git_version,
        "packages": dict(sorted(versions.items())),
        "threads": torch.get_num_threads(),
        "allocator": config.get("allocator"),
        "tf32": torch.get_float32_matmul_precision() != "highest",
        "hardware": target.hardware(),
    }


def _imported() -> dict[str, list[str]]:
    """The distributions behind each top-level module that has been imported."""
    return {name: found for name, found in _distributions().items() if sys.modules.get(name)}


@cache
def _distributions() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


def _sources(config: dict[str, Any], started: float = math.inf) -> dict[str, str]:
    built_here = {name for name, found in _imported().items() if any(map(_is_from_source, found))}
    named = (own_module(option) for option in config.values() if isinstance(option, dict))
    return own_sources(started, built_here | set(filter(None, named)))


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
        # A package's checkout keeps its version through every edit.
        [code_hash(), processor(), config["model"].get("peer") and _sources(config)],
        checkpoint and file_hash(Path(checkpoint)),
    ]
    return digest(sources)
