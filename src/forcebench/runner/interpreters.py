"""Which Python runs a cell, and with which environment variables."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from forcebench.core.cache import digest
from forcebench.core.installation import WARM_HEAP, environment_for, peer_python
from forcebench.errors import Unavailable
from forcebench.integrations import PACKAGES
from forcebench.runner import instruction_sets
from forcebench.runner.catalog import user_folders

# Variables that can change a measurement, by how their names start.
_INFLUENTIAL = (
    *("ATEN_", "CC", "CUDA_", "CXX", "DNNL_", "FORCEBENCH_", "GLIBC_", "GOMP_", "KMP_"),
    *("LD_PRELOAD", "MKL_", "OMP_", "ONEDNN_", "NVIDIA_TF32", "PYTORCH_", "TORCH", "TRITON_"),
    *("CUBLAS", "CUDNN_", "LD_LIBRARY_PATH", "NPY_", "OPENBLAS_", "ORT_"),
    *("PYTHONDEVMODE", "PYTHONMALLOC", "PYTHONOPTIMIZE", "PYTHONTRACEMALLOC"),
    *("CUEQ", "DP_", "MACE_", "NEQUIP_", "OEQ_", "WARP_"),
)
# Of those, the ones that say where things are, and the ones that each worker gets anew.
_HARMLESS = re.compile(
    r"FORCEBENCH_(CACHE|CONFIGS|LOCK|PEERS|PROJECT|STRUCTURES)|CUDA_VISIBLE_DEVICES"
    r"|(OMP|MKL|OPENBLAS)_NUM_THREADS|\w+_(DIR|HOME)"
)
# Lists what is installed without importing it. torch's version.py tells source builds apart.
_PROBE = """
import importlib.util, json, os, pathlib, sys
torch = importlib.util.find_spec("torch")
version = torch and torch.origin and os.path.join(os.path.dirname(torch.origin), "version.py")
print(json.dumps({
    "python": sys.version_info[:3],
    "torch": version and open(version).read(),
    "packages": sorted(
        [found.name, *(origin.read_text() for origin in found.glob("direct_url.json"))]
        for folder in sys.path for found in pathlib.Path(folder).glob("*.*-info")
    ),
}))
"""


def peer_command(name: str) -> str:
    return f"make peers ARGS={name}" if name.endswith("_cuda") else "make peers"


def find_python(config: Mapping[str, Any]) -> str:
    if chosen := config["python"]:
        # As text, since a Path would drop the `./` that keeps it from being looked up on the PATH.
        if found := shutil.which(os.path.expanduser(chosen)):  # noqa: PTH111
            # Not resolved: a virtual environment's python is a link out of that environment.
            return str(Path(found).absolute())
        raise Unavailable(f"there is no interpreter {chosen}")
    if peer := config["model"].get("peer"):
        if peer_python(peer).exists():
            return str(peer_python(peer))
        if _is_installed_here(config["model"]):
            return sys.executable
        raise Unavailable(f"the {peer} environment is not built: run `{peer_command(peer)}`")
    return sys.executable


def _is_installed_here(model: Mapping[str, Any]) -> bool:
    """Whether the model's package is, as for its maintainers, who have no use for `make peers`."""
    return any(
        model["_target_"].startswith(f"forcebench.integrations.{name}.")
        and model["peer"] == package.peer
        and find_spec(package.import_name)
        for name, package in PACKAGES.items()
    )


def worker_environment(python: str, config: Mapping[str, Any], scratch: Path) -> dict[str, str]:
    inherited = environment_for(python, config["threads"], scratch)
    environment = {k: v for k, v in inherited.items() if not k.startswith("MALLOC_")}
    environment |= WARM_HEAP if config["allocator"] == "warm" else {}
    environment |= instruction_sets.variables(config.get("target", {}).get("instruction_set"))
    if folders := user_folders():
        paths = [*filter(None, [environment.get("PYTHONPATH")]), *map(str, folders)]
        environment["PYTHONPATH"] = os.pathsep.join(paths)
    return environment


def variables() -> dict[str, str]:
    """Those that can change a measurement. The values are hashed, as they may be private."""
    names = sorted(name for name in os.environ if name.startswith(_INFLUENTIAL))
    return {name: digest(os.environ[name])[:8] for name in names if not _HARMLESS.fullmatch(name)}


def installed(python: str, environment: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """A hash of its packages; `torch` and `torch_build`."""
    found = _probe(python, environment)
    assigned = dict(re.findall(r"^(\w+)\b.*= *['\"](.*)['\"]", found["torch"], re.MULTILINE))
    fields = {"torch": "__version__", "torch_build": "git_version"}
    torch = {field: assigned[name] for field, name in fields.items() if name in assigned}
    return digest(found), torch


def _probe(python: str, environment: Mapping[str, str]) -> dict[str, Any]:
    try:
        probe = subprocess.run(
            [python, "-c", _PROBE], env=environment, capture_output=True, check=True, timeout=60
        )
        found = json.loads(probe.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        raise Unavailable(f"{python} does not run as a Python interpreter") from error
    if found["python"] < [3, 11]:
        raise Unavailable(f"{python} is older than Python 3.11")
    if not found["torch"]:
        raise Unavailable(f"{python} has no torch: install it there with pip")
    return found
