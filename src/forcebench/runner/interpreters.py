"""Which Python runs a cell, and with which environment variables."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forcebench.cache import cache_directory
from forcebench.errors import Unavailable
from forcebench.runner import instruction_sets
from forcebench.runner.catalog import user_folders
from forcebench.runner.provenance import MAPPED_PACKAGES, checkout, digest, package_folder

# glibc then keeps freed memory, instead of faulting every large tensor in afresh.
_WARM_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Variables that can change a measurement, by how their names start.
_INFLUENTIAL = (
    *("ATEN_", "CC", "CUDA_", "CXX", "DNNL_", "FORCEBENCH_", "GLIBC_", "GOMP_", "KMP_"),
    *("LD_PRELOAD", "MKL_", "OMP_", "ONEDNN_", "NVIDIA_TF32", "PYTORCH_", "TORCH", "TRITON_"),
)
# Lists what is installed without importing it. torch's version.py tells source builds apart.
_PROBE = """
import importlib.util, json, os, sys
torch = importlib.util.find_spec("torch")
version = torch and torch.origin and os.path.join(os.path.dirname(torch.origin), "version.py")
print(json.dumps({
    "python": sys.version_info[:3],
    "torch": version and open(version).read(),
    "packages": sorted(
        name for folder in sys.path if os.path.isdir(folder)
        for name in os.listdir(folder) if name.endswith(".dist-info")
    ),
}))
"""


def peer_python(name: str) -> Path:
    root = os.environ.get("FORCEBENCH_PEERS") or (checkout() or Path()) / ".peers"
    return Path(root).absolute() / name / "bin" / "python"


def peer_command(name: str) -> str:
    return f"make peers ARGS={name}" if name.endswith("_cuda") else "make peers"


def find_python(config: Mapping[str, Any]) -> str:
    if chosen := config["python"]:
        if found := shutil.which(Path(chosen).expanduser()):
            # Not resolved: a virtual environment's python is a link out of that environment.
            return str(Path(found).absolute())
        raise Unavailable(f"there is no interpreter {chosen}")
    if peer := config["model"].get("peer"):
        if peer_python(peer).exists():
            return str(peer_python(peer))
        raise Unavailable(f"the {peer} environment is not built: run `{peer_command(peer)}`")
    return sys.executable


def worker_environment(python: str, config: Mapping[str, Any], scratch: Path) -> dict[str, str]:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MALLOC_")}
    environment |= _WARM_HEAP if config["allocator"] == "warm" else {}
    environment |= dict.fromkeys(_THREADS, str(config["threads"]))
    environment |= instruction_sets.variables(config.get("target", {}).get("instruction_set"))
    environment |= {
        "TORCHINDUCTOR_CACHE_DIR": str(cache_directory().absolute() / "inductor"),
        "TRITON_CACHE_DIR": str(cache_directory().absolute() / "triton"),
        "PATH": os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", os.defpath)]),
        "PYTHONFAULTHANDLER": "1",
        "PYTHONSAFEPATH": "1",
        "PYTHONUNBUFFERED": "1",
    }
    if python != sys.executable:
        environment.pop("PYTHONHOME", None)
        environment |= {"PYTHONPATH": str(linked_source(scratch)), "PYTHONNOUSERSITE": "1"}
    if folders := user_folders():
        paths = [*filter(None, [environment.get("PYTHONPATH")]), *map(str, folders)]
        environment["PYTHONPATH"] = os.pathsep.join(paths)
    return environment


def linked_source(scratch: Path) -> Path:
    """A folder for PYTHONPATH that holds this forcebench and none of its neighbours."""
    package = scratch / "source" / "forcebench"
    if not package.exists():
        package.mkdir(parents=True)
        parts = {path.name: path for path in package_folder().iterdir()}
        parts |= {name: package_folder(name) for name in MAPPED_PACKAGES}
        for name, path in parts.items():
            if name != "__pycache__":
                (package / name).symlink_to(path)
    return package.parent


def installed_hash(python: str, environment: Mapping[str, str]) -> str:
    """A hash of the interpreter's packages and of the variables that steer them."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(_INFLUENTIAL)}
    return digest([_probe(python, environment), variables])


def installed_torch(python: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The `torch` and `torch_build` of a record, without importing torch."""
    source = _probe(python, environment)["torch"]
    assigned = dict(re.findall(r"^(\w+)\b.*= *['\"](.*)['\"]", source, re.MULTILINE))
    fields = {"torch": "__version__", "torch_build": "git_version"}
    return {field: assigned[name] for field, name in fields.items() if name in assigned}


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
