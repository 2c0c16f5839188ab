"""Where this forcebench lies, and how another interpreter gets to run it."""

import os
import sys
from importlib import import_module
from pathlib import Path

from forcebench.core.cache import locked, writable_directory
from forcebench.core.machine import processor

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# glibc then keeps freed memory, instead of faulting every large tensor in afresh.
WARM_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
# Kept beside `src/` in a checkout, and inside the package once installed.
MAPPED_PACKAGES = ("analysis", "configs", "models")


def package_folder(subpackage: str = "") -> Path:
    module = import_module(f"forcebench.{subpackage}".rstrip("."))
    return Path(module.__path__[0]).resolve()


def source_of(*subpackages: str) -> list[str]:
    """For the key of what their code generates."""
    # Through links, which is how another interpreter gets the package.
    walks = (os.walk(package_folder(name), followlinks=True) for name in subpackages)
    folders = [(Path(folder), files) for walk in walks for folder, _, files in walk]
    paths = sorted(
        folder / file for folder, files in folders for file in files if file[-3:] == ".py"
    )
    return [path.read_text(encoding="utf-8") for path in paths]


def checkout() -> Path | None:
    """The source tree that forcebench runs from, or None if it is an installed copy."""
    root = package_folder("configs").parent
    return None if root == package_folder() else root


def peer_python(name: str) -> Path:
    root = os.environ.get("FORCEBENCH_PEERS") or (checkout() or Path()) / ".peers"
    return Path(root).absolute() / name / "bin" / "python"


def environment_for(python: str, threads: int, scratch: Path) -> dict[str, str]:
    environment = os.environ | dict.fromkeys(_THREADS, str(threads))
    cache = writable_directory().absolute()
    with locked(cache / "probe.lock") as has_locks:
        # Inductor needs locks, and its keys say `-march=native` whatever the processor is.
        inductor = (cache if has_locks else scratch) / "inductor" / processor()
    environment |= {
        "TORCHINDUCTOR_CACHE_DIR": str(inductor),
        "TRITON_CACHE_DIR": str(cache / "triton"),
        "PATH": os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", os.defpath)]),
        **dict.fromkeys(["PYTHONFAULTHANDLER", "PYTHONSAFEPATH", "PYTHONUNBUFFERED"], "1"),
    }
    if python != sys.executable:
        environment.pop("PYTHONHOME", None)
        paths = filter(None, [str(linked_source(scratch)), environment.get("PYTHONPATH")])
        environment |= {"PYTHONPATH": os.pathsep.join(paths), "PYTHONNOUSERSITE": "1"}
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
