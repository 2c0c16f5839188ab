"""The plugin that `forcebench init` gives a user, for commits that are forcebench itself."""

import ast
import re
from pathlib import Path
from typing import Any

from forcebench.core.installation import package_folder
from forcebench.regressions import plugin
from forcebench.regressions.project import Project
from forcebench.runner.jobs import Job
from forcebench.runner.suites import suite_cells


def setup() -> None:
    plugin.setup(Forcebench)


class Forcebench(Project):
    changing = ("code", "model", "strategy", "task", "target")  # a commit has its own presets
    budget_seconds, stops_at_a_verdict = 720, False
    runs_working_tree = True

    def __init__(self, conf: Any) -> None:
        super().__init__(conf)
        suites = Path("configs/suite")
        self.watched = suite_cells(*suites.glob("watch.yaml")) | self.watched
        self.cells = suite_cells(*suites.glob("*.yaml")) | self.watched

    def adapt(self, job: Job, folder: Path) -> str | None:
        package = folder / "installed/forcebench"
        if (package / "worker/sampling.py").exists():
            job.program = [str(Path(__file__).absolute().with_name("older_worker.py"))]
        if _yardstick(package) == _yardstick(package_folder()):
            return None
        job.cell.config["yardstick"] = False
        return "its yardstick is missing or not the working tree's: no relative times"

    def fault(self, *_: Any) -> None:
        """Every cell runs the commit's worker."""


def _yardstick(package: Path) -> str | None:
    """Its code, without comments and docstrings."""
    path = package / "worker/yardstick.py"
    if not path.exists():
        return None
    return re.sub(r'""".*?"""', "", ast.unparse(ast.parse(path.read_bytes())), flags=re.DOTALL)
