"""Which code ran, and on which machine."""

import hashlib
import json
import os
import platform
import re
import subprocess
from functools import cache
from importlib import import_module
from pathlib import Path

# Kept beside `src/` in a checkout, and inside the package once installed.
MAPPED_PACKAGES = ("analysis", "configs", "models")


def package_folder(subpackage: str = "") -> Path:
    module = import_module(f"forcebench.{subpackage}".rstrip("."))
    return Path(module.__path__[0]).resolve()


def checkout() -> Path | None:
    """The source tree that forcebench runs from, or None if it is an installed copy."""
    root = package_folder("configs").parent
    return None if root == package_folder() else root


def revision() -> tuple[str | None, bool | None]:
    """The commit, and whether the package's files differ from it."""
    root = checkout()
    if root is None or not (root / ".git").exists():
        return None, None

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout

    try:
        changes = git("status", "--porcelain", "--", "src", *MAPPED_PACKAGES)
        return git("rev-parse", "HEAD").strip(), bool(changes)
    except (OSError, subprocess.CalledProcessError):
        return None, None


def code_hash() -> str:
    """A hash of the source that can change a measurement: all but the analysis and the configs."""
    package, models = package_folder(), package_folder("models")
    files = {path.relative_to(package): path for path in package.rglob("*")}
    files |= {"models" / path.relative_to(models): path for path in models.rglob("*")}
    return digest(
        {
            str(name): file_hash(path)
            for name, path in files.items()
            if path.is_file()
            and name.parts[0] not in ("analysis", "configs")
            and not any(part == "__pycache__" or part.startswith(".") for part in name.parts)
        }
    )


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


@cache
def gpu_label() -> str:
    """The first visible GPU as the end of a machine label, such as `-nvidia-a100-pcie-40gb`."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    query = ["nvidia-smi", f"--id={first}", "--query-gpu=name", "--format=csv,noheader"]
    try:
        name = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
    return "".join(f"-{word}" for word in re.findall(r"[a-z0-9]+", name.lower()))


def machine_label() -> str:
    """The processor and its usable cores, such as `intel-xeon-gold-6338-2-cores`."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*:(.*)", info.read_text() if info.exists() else "")
    name = found[1].lower() if found else platform.machine().lower()
    name = re.sub(r"\((r|tm)\)|@.*|\b(cpu|processor)\b|\d+-core", " ", name)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return "-".join([*re.findall(r"[a-z0-9]+", name), f"{cores}-cores"])
