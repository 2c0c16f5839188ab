"""One asv command. Each time that asv is about to run its benchmarks, their cells are measured."""

import json
from collections import Counter
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from asv.console import log
from asv.repo import get_repo
from asv.runner import run_benchmarks
from asv.util import ProcessError, UserError

from forcebench.records import Record
from forcebench.records.identity import Description
from forcebench.regressions.commits import Commit, measure
from forcebench.regressions.comparison import Ratios, compared
from forcebench.regressions.project import Project
from forcebench.regressions.series import joined_series
from forcebench.regressions.values import tracked
from forcebench.runner.cells import build_cell
from forcebench.runner.progress import make_console
from forcebench.runner.schedule import run_cells
from forcebench.runner.suites import Entry

Records = dict[str, list[Record]]


class Session:
    def __init__(self, conf: Any, project: Project, scratch: Path) -> None:
        self.project, self._conf, self._scratch = project, conf, scratch
        self.handed = scratch / "values.json"
        self.kept = Path(conf.results_dir).parent / f"commits/{datetime.now(UTC):%Y%m%dT%H%M%S}"
        self.given: Records = {}  # of the working tree, if those have been measured already
        self.ratios: Ratios = {}
        self._commits: list[Commit] = []
        self._pair: list[str] = []
        self._rounds = Counter[str]()
        self._hand({})

    def compare(self, base: str, head: str, settings: dict[str, Any], factor: float) -> None:
        """Both are then measured when asv asks for the first."""
        self._pair, self._settings = [base, head], settings
        self._factor = factor if self.project.stops_at_a_verdict else None

    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for commit in self._commits for note in commit.notes))

    def run_benchmarks(self, benchmarks: Any, env: Any, results: Any, **options: Any) -> Any:
        names = sorted(
            {
                benchmark["params"][0][place]
                for name, benchmark in benchmarks.items()
                for place in benchmarks.benchmark_selection[name] or []
            }
        )
        cells = [name for name in self.project.cells if repr(name) in names]
        log.flush()
        if not (is_commit := env.can_install_project()):
            records, settings = self._of_working_tree(cells)
        elif self._pair:
            records, settings = self._of_pair(cells, env, results.commit_hash)
        else:
            records, settings = self._of_round(cells, env, results.commit_hash)
        self._hand({name: tracked(records.get(name, []), is_commit) for name in cells})
        self._file_in_series(results, env, settings)
        return run_benchmarks(benchmarks, env, results=results, **options)

    def _of_working_tree(self, cells: list[str]) -> tuple[Records, dict[str, Description]]:
        entries = {name: self.project.cells[name] for name in cells if name not in self.given}
        out = {"out": str(self._scratch)}
        planned = [build_cell(Entry(one.settings | out, one.expect)) for one in entries.values()]
        results = run_cells(planned, make_console()) if planned else []
        records = self.given | {result.cell.name: result.records() for result in results}
        passed = {name: x[-1] for name, x in records.items() if x and x[-1]["status"] == "ok"}
        return records, {name: self.project.setting(one, None) for name, one in passed.items()}

    def _of_pair(
        self, cells: list[str], env: Any, asked: str
    ) -> tuple[Records, dict[str, Description]]:
        if not self._commits:
            # The head first, as asv has it installed.
            head = self._commit(env, self._pair[1])
            base = self._commit(env, self._pair[0], "-again" * (self._pair[0] == head.hash))
            measure([base, head], cells, self._settings, self._factor)
            self.ratios |= compared(self.project, base, head)
        head, base = self._commits
        return (head if asked == head.hash else base).records, base.settings() | head.settings()

    def _of_round(
        self, cells: list[str], env: Any, asked: str
    ) -> tuple[Records, dict[str, Description]]:
        """One more process. asv keeps the samples of earlier rounds, but not their failures."""
        self._rounds[asked] += 1
        commit = self._commit(env, asked)
        measure([commit], cells, {"repeats": self._rounds[asked], "budget_seconds": 0})
        return {name: records[-1:] for name, records in commit.records.items()}, commit.settings()

    def _commit(self, env: Any, commit: str, suffix: str = "") -> Commit:
        try:
            folder = env.copy_of(self._conf, get_repo(self._conf), commit)
        except ProcessError:
            raise UserError(f"Commit {commit[:8]} cannot be installed") from None
        log.info(f"Setting up the cells of {commit[:8]}")
        log.flush()
        out = self.kept.absolute() / f"{commit[:8]}{suffix}"
        self._commits.append(Commit(self.project, folder, self._conf.repo_subdir, out))
        return self._commits[-1]

    def _hand(self, values: dict[str, Any]) -> None:
        names = {"cells": sorted(self.project.cells), "watched": sorted(self.project.watched)}
        self.handed.write_text(json.dumps(names | {"values": values}))

    def _file_in_series(self, results: Any, env: Any, settings: dict[str, Description]) -> None:
        """Only the records can say which it is, and asv has named its results before they exist."""
        folder = Path(self._conf.results_dir)
        series = joined_series(folder, settings, self.project.unlike)
        env.requirements.update(series, torch=version("torch"))
        if env.name != results.env_name:
            facts = results.commit_hash, results.date, env.python, env.name, env.env_vars
            results.__init__(results.params | env.requirements, env.requirements, *facts)
            if results.commit_hash:
                results.load_data(str(folder))
