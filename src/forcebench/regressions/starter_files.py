"""The files that `forcebench init` writes into a user's repository."""

import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import yaml

from forcebench.regressions.project import build_requirements

# Not `benchmarks` itself: asv imports every file in its folder, and projects keep scripts there.
FOLDER, SUITE = Path("benchmarks/watched"), "watched"
RESULTS = ".asv/results"
_BENCHMARKS = '''"""The cells of the suites beside this file, as asv benchmarks."""

from forcebench.regressions.benchmarks import Watched

__all__ = ["Watched"]
'''
_WORKFLOW = """# Fails a pull request that makes the model slower, larger or wrong.
name: forcebench

on: pull_request

permissions:
  contents: read

concurrency:
  group: forcebench-${{{{ github.ref }}}}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    defaults:
      run:
        working-directory: {folder}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "{python}"
      - run: {install}
      # HEAD is the merge of the pull request, and its first parent the branch that it goes into.
      - run: asv continuous HEAD^1 HEAD
"""


def starter_files(root: Path, suite: Mapping[str, Any], folders: Sequence[str]) -> dict[Path, str]:
    """For the project in the current folder, its repository `root` and its config `folders`."""
    inside = Path.cwd().relative_to(root)
    conf = {
        "version": 1,
        "project": Path.cwd().name,
        "repo": (up := os.path.relpath(root)),
        **({"repo_subdir": str(inside)} if inside.parts else {}),
        "branches": ["HEAD"],
        "plugins": [".forcebench.regressions.plugin"],
        "environment_type": "commit",
        "benchmark_dir": str(FOLDER),
        **({"config_dirs": [str(FOLDER), *folders]} if folders else {}),
        "env_dir": ".asv/env",
        "results_dir": f"{RESULTS}/asv",
        "html_dir": ".asv/html",
    }
    lines = [f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in conf.items()]
    workflow = _WORKFLOW.format(
        folder=json.dumps(str(inside)),
        python="{}.{}".format(*sys.version_info),
        install=shlex.join(["python", "-m", "pip", "install", *_dependencies(), requirement()]),
    )
    return {
        Path("asv.conf.json"): "{\n" + ",\n".join(lines) + "\n}\n",
        FOLDER / "__init__.py": "",
        FOLDER / "cells.py": _BENCHMARKS,
        FOLDER / f"suite/{SUITE}.yaml": yaml.safe_dump(
            suite, sort_keys=False, default_flow_style=None, width=100
        ),
        Path(up, ".github/workflows/forcebench.yml"): workflow,
    }


def requirement() -> str:
    """This very forcebench, for pip."""
    ours = distribution("forcebench")
    origin = json.loads(ours.read_text("direct_url.json") or "{}")
    if (url := origin.get("url", "file:")).startswith("file:"):
        return f"forcebench[bench]=={ours.version}"
    if source := origin.get("vcs_info"):
        url = f"{source['vcs']}+{url}@{source['commit_id']}"
    return f"forcebench[bench] @ {url}"


def _dependencies() -> list[str]:
    if build_requirements(Path()) is not None:
        return ["."]
    return ["-r", "requirements.txt"] if Path("requirements.txt").exists() else []
