"""What a repository has measured at its commits, and what may differ between two of them."""

import tomllib
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from forcebench.records import Record
from forcebench.records.identity import Description, description, differences
from forcebench.runner.catalog import add_folders
from forcebench.runner.jobs import Job
from forcebench.runner.own_code import located
from forcebench.runner.suites import Entry, suite_cells


class Project:
    """A user's repository. forcebench's own `benchmarks/plugin.py` has a subclass."""

    # The axes along which two commits differ. With any other difference they have no ratio.
    changing: Sequence[str] = ("sources", "files")
    # Of a comparison: until when it adds pairs of processes, and whether a clear verdict ends that.
    budget_seconds, stops_at_a_verdict = 300, True
    # Whether `asv run` without a range measures the working tree, and not the last commit.
    runs_working_tree = False

    def __init__(self, conf: Any) -> None:
        """The first of asv.conf.json's `config_dirs` holds the suites that are watched."""
        folders = getattr(conf, "config_dirs", [conf.benchmark_dir])
        add_folders(folders)
        self.watched: dict[str, Entry] = suite_cells(*Path(folders[0]).glob("suite/*.yaml"))
        self.cells = self.watched

    def adapt(self, job: Job, folder: Path) -> str | None:
        """Fits a job to the commit in `folder`. It may give a warning."""
        return None

    def fault(self, job: Job, record: Record, folder: Path, lent: Sequence[Path]) -> str | None:
        """Why a record that is `ok` says nothing about the commit, to which files were `lent`."""
        found = located(job, record["environment"].get("sources") or {})
        places = {Path(place).resolve() for listed in found.values() for place in listed}
        if any(folder.resolve() in place.parents for place in places - set(lent)):
            return None
        return "it imports nothing from this commit: is the model's code committed?"

    def setting(self, record: Record, installed: Path | None) -> Description:
        """The record's description, without the version that its commit gives itself."""
        own = distributions(path=[str(installed)] if installed else [])
        versions = {f"packages.{one.name}" for one in own}
        return {field: one for field, one in description(record).items() if field not in versions}

    def unlike(self, one: Description, other: Description) -> list[str]:
        """The fields that would make a ratio something else than the commits' doing."""
        # An older commit may lack a key.
        return [
            key for key in differences(one, other, self.changing) if key in one and key in other
        ]


def build_requirements(folder: Path) -> list[Requirement] | None:
    """None if the project is no package, and is imported as it is."""
    try:
        stated = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))
    except FileNotFoundError:
        stated = {}
    except tomllib.TOMLDecodeError:
        return []  # pip says what is wrong with it
    if not ({"project", "build-system"} & stated.keys() or (folder / "setup.py").exists()):
        return None
    required = map(Requirement, stated.get("build-system", {}).get("requires", []))
    # setuptools has taken over what `wheel` did.
    return [x for x in required if x.name != "wheel" and (not x.marker or x.marker.evaluate())]
