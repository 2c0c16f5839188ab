"""An asv environment that holds one commit's forcebench, and borrows every other package."""

import os
import shutil
import site
import sys
import sysconfig
import venv
from importlib.metadata import version
from pathlib import Path
from typing import Any

from asv.environment import Environment

from forcebench.records import write_json

from .catalog import CATALOG, catalog

_CACHES_KEPT = 8


class CommitEnvironment(Environment):  # type: ignore[misc]
    tool_name = "commit"

    def __init__(self, conf: Any, python: str, _requirements: Any, variables: Any) -> None:
        # torch's version names the series, so that an upgrade is not taken for a commit's doing.
        self._requirements = {"torch": version("torch")}
        super().__init__(conf, python, self._requirements, variables)
        self._root = Path(self._path)
        self.installed = self._root / "installed"
        folders = {"base": self._path, "platbase": self._path}
        self._paths_file = Path(sysconfig.get_path("purelib", "venv", folders)) / "borrowed.pth"

    def check_presence(self) -> bool:
        return self._paths_file.exists() and self._paths_file.read_text() == self._paths()

    def create(self) -> None:
        super().create()
        write_json(self._root / "catalog.json", catalog())

    def _setup(self) -> None:
        venv.create(self._root, symlinks=True)
        self._paths_file.write_text(self._paths())

    def _paths(self) -> str:
        """Plain paths: the host's own .pth files, which lead to the working tree, are not read."""
        packages = [*site.getsitepackages(), site.getusersitepackages()]
        borrowed = [path for path in sys.path if path in packages]
        return "".join(f"{path}\n" for path in [self.installed, *borrowed])

    def run(self, args: list[str], **options: Any) -> Any:
        variables = {
            "FORCEBENCH_PEERS": str(Path.cwd() / ".peers"),
            **options.pop("env", os.environ),
        }
        variables[CATALOG] = str(self._root / "catalog.json")
        variables["FORCEBENCH_CACHE"] = str(self._own_cache())
        return self.run_executable("python", args, env=variables, **options)

    def _own_cache(self) -> Path:
        """Kernels, graphs and references are shared by a commit's rounds, and by nothing else."""
        cache = self._root / "caches" / (self.installed_commit_hash or "none")
        cache.mkdir(parents=True, exist_ok=True)
        cache.touch()
        by_age = sorted(cache.parent.iterdir(), key=lambda path: path.stat().st_mtime)
        for old in by_age[:-_CACHES_KEPT]:
            shutil.rmtree(old)
        return cache
