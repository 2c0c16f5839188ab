"""Which code ran. The benchmarks import these names from every commit that they measure."""

import subprocess

from forcebench.core.cache import digest as digest
from forcebench.core.cache import file_hash
from forcebench.core.installation import MAPPED_PACKAGES, checkout
from forcebench.core.installation import package_folder as package_folder
from forcebench.core.machine import machine_label as machine_label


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
