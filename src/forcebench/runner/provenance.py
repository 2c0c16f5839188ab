"""Which commit ran."""

import subprocess
from pathlib import Path

from forcebench.core.installation import MAPPED_PACKAGES, checkout

Revision = tuple[str | None, bool | None]


def git(folder: Path, *arguments: str) -> str | None:
    """What it prints, or None if it fails."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="surrogateescape").strip()


def revision(*places: Path) -> Revision:
    """The commit that holds this code, by default forcebench's, and whether it has changed."""
    if not places:
        if (root := checkout()) is None or not (root / ".git").exists():
            return None, None
        places = tuple(root / name for name in ("src", *MAPPED_PACKAGES))
    folder, paths = places[0].parent, list(map(str, places))
    # An environment that lies in a repository's folder is no part of its commit.
    if "site-packages" in folder.parts or git(folder, "check-ignore", paths[0]):
        return None, None
    commit = git(folder, "rev-parse", "HEAD")
    changes = git(folder, "status", "--porcelain", "--", *paths, ":(exclude)*.pyc")
    return (commit, bool(changes)) if commit and changes is not None else (None, None)
