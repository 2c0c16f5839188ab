"""Which code ran. The benchmarks import these names from every commit that they measure."""

import subprocess

from forcebench.core.cache import digest as digest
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
