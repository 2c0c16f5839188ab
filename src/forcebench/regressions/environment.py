"""An asv environment that installs a commit into a folder, and borrows every other package."""

import os
import shutil
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from asv.console import log
from asv.environment import Environment
from asv.util import ProcessError

from forcebench.regressions.project import build_requirements
from forcebench.regressions.series import last_series

_COMMITS_KEPT = 8
_PIP = "python -m pip --quiet --disable-pip-version-check"
_BUILD = _PIP + " wheel --no-deps --wheel-dir {build_cache_dir} {build_dir}"
_INSTALL = _PIP + " install --no-deps --no-index --target {env_dir}/installed {wheel_file}"


class CommitEnvironment(Environment):  # type: ignore[misc]
    tool_name = "commit"

    def __init__(self, conf: Any, python: str, _requirements: Any, variables: Any) -> None:
        self._requirements = {"torch": metadata.version("torch")}
        super().__init__(conf, python, self._requirements, variables)
        self._requirements |= last_series(Path(conf.results_dir))
        self._root = Path(self._path)

    def check_presence(self) -> bool:
        return (self._root / "commits").exists()

    def _setup(self) -> None:
        (self._root / "commits").mkdir(parents=True)

    def find_executable(self, executable: str) -> str:
        return sys.executable if executable == "python" else shutil.which(executable) or executable

    def run(self, args: list[str], **options: Any) -> Any:
        return self.run_executable("python", args, **options)

    def _uninstall_project(self) -> None:
        self._set_installed_commit_hash(None)
        shutil.rmtree(self._root / "installed", ignore_errors=True)
        (self._root / "installed").mkdir()

    def _build_project(self, repo: Any, commit: str, folder: str) -> None:
        if self._build_command is not None:
            super()._build_project(repo, commit, folder)
        elif (required := build_requirements(Path(folder))) is not None:
            # Without isolation the build needs no network, and compiles against this very torch.
            missing = [
                one.name for one in required if not any(metadata.distributions(name=one.name))
            ]
            command = _BUILD if missing else f"{_BUILD} --no-build-isolation --no-index"
            log.info(f"Building {commit[:8]}")
            try:
                self._interpolate_and_run_commands([command], folder, self.build_env_vars)
            except ProcessError:
                cure = f"Without a network, first install {', '.join(missing)}. " * bool(missing)
                log.error(
                    f"{commit[:8]} does not build. {cure}To import its files as they are, "
                    'put "build_command": [] into asv.conf.json'
                )
                raise

    def _install_project(self, repo: Any, commit: str, folder: str) -> None:
        if any(Path(self._global_env_vars["ASV_BUILD_CACHE_DIR"]).glob("*.whl")):
            log.info(f"Installing {commit[:8]}")
            self._interpolate_and_run_commands([_INSTALL], self._path, self.build_env_vars)

    def copy_of(self, conf: Any, repo: Any, commit: str) -> Path:
        """A folder with the commit's `tree`, what it has `installed`, and its `cache`.

        asv holds one commit at a time, and two must run side by side. Their kernels, graphs and
        references are shared by a commit's rounds, and by nothing else.
        """
        self.install_project(conf, repo, commit)
        (folder := self._root / "commits" / commit).mkdir(exist_ok=True)
        for name in ("tree", "installed", "scratch"):
            shutil.rmtree(folder / name, ignore_errors=True)
        for name, source in (("tree", self._build_root), ("installed", self._root / "installed")):
            shutil.copytree(source, folder / name, True, shutil.ignore_patterns(".git"))
        for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-_COMMITS_KEPT]:
            shutil.rmtree(old)
        return folder
