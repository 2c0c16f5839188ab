"""asv's stored results for the watched cells, commit by commit. Needs no asv."""

import json
import logging
import math
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from .listings import Columns, Listing, Row, listing_of
from .names import model_title
from .units import MEGABYTE, number, times

HASH_LENGTH = 8
SERIES = ["machine", "environment"]
_BENCHMARKS = {
    "relative": "track_relative_time",
    "seconds": "track_time",
    "peak_bytes": "track_memory",
}
_NOTABLE = 1.1
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Commit:
    hash: str
    date: str
    subject: str
    worse: list[str]
    better: list[str]
    tables: list[Listing]


def read_history(folder: Path) -> pd.DataFrame:
    """A row for each commit, machine, environment and cell, oldest first.

    `relative` (`_low`, `_high`: its quartiles), `seconds` and `peak_bytes` are NaN where not
    measured. `before` is the cell's row of the last commit that measured it. Dates misorder rebased
    commits, so the order is git's where the folder lies in a `repository` that has them.
    """
    rows: list[dict[str, Any]] = []
    for path in sorted(folder.glob("*/*-*.json")):
        try:
            rows += list(_rows(json.loads(path.read_text(encoding="utf-8-sig"))))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as damage:
            _log.warning("skipping the damaged asv result %s: %r", path, damage)
    repository, subjects = _subjects(folder, {row["hash"] for row in rows})
    places = {commit: place for place, commit in enumerate(subjects)}
    rows.sort(key=lambda row: (places.get(row["hash"], -1), row["date"], row["cell"]))
    latest: dict[tuple[str, ...], Row] = {}
    for row in rows:
        key = tuple(row[name] for name in (*SERIES, "cell"))
        row |= {"subject": subjects.get(row["hash"], ""), "repository": repository}
        row["before"] = latest.get(key)
        if row["failed"] or row["peak_bytes"] > 0 or row["relative"] > 0:
            latest[key] = row | {"before": None}
    return _with_labels(pd.DataFrame(rows)) if rows else pd.DataFrame()


def _rows(stored: dict[str, Any]) -> Iterator[dict[str, Any]]:
    cells: dict[str, dict[str, Any]] = {}
    for name, benchmark in _BENCHMARKS.items():
        values = stored["results"].get(f"cells.Watched.{benchmark}", [])
        columns = dict(zip(stored["result_columns"], values, strict=False))
        for place, cell in enumerate(columns["params"][0] if columns else []):
            found = {
                name + end: (columns.get(column) or {place: None})[place]
                for end, column in (("", "result"), ("_low", "stats_q_25"), ("_high", "stats_q_75"))
            }
            row = cells.setdefault(cell.strip("'"), dict.fromkeys(_BENCHMARKS, math.nan))
            row["failed"] = row.get("failed") or found[name] is None
            row.update({key: math.nan if one is None else float(one) for key, one in found.items()})
    for cell, row in cells.items():
        model, strategy, task = cell.split("/")[:3]
        yield {
            "machine": stored["params"]["machine"],
            "environment": stored["env_name"],
            "hash": stored["commit_hash"],
            "commit": stored["commit_hash"][:HASH_LENGTH],
            "date": datetime.fromtimestamp(stored["date"] / 1e3, UTC),
            **{"cell": cell, "model": model, "strategy": strategy, "task": task},
            **{"relative_low": math.nan, "relative_high": math.nan},
            **row,
        }


def _subjects(folder: Path, hashes: Iterable[str]) -> tuple[Path | None, dict[str, str]]:
    """The repository around the folder or else the current one, and its commits, oldest first."""
    log = ["log", "--topo-order", "--reverse", "--format=%H %s", "--ignore-missing", "--stdin"]
    known = "".join(f"{one}\n" for one in sorted(hashes) if one.isalnum())
    for place in (folder, Path()) if known else ():
        try:
            root, lines = (
                subprocess.run(
                    ["git", "-C", place, *words], input=known.encode(), capture_output=True
                ).stdout.decode(errors="replace")
                for words in (["rev-parse", "--show-toplevel"], log)
            )
        except FileNotFoundError:
            break
        subjects = dict(line.partition(" ")[::2] for line in lines.split("\n") if line)
        if subjects.keys() & known.split():
            return Path(root.strip()), subjects
    return None, {}


def _with_labels(history: pd.DataFrame) -> pd.DataFrame:
    """`label` has the strategy, the task, and what else tells the cell from its model's others."""
    labels = {}
    for _, names in history.groupby("model")["cell"]:
        parts = {name: name.split("/") for name in names.unique()}
        shared = set.intersection(*map(set, parts.values()))
        for name, own in parts.items():
            labels[name] = ", ".join([*own[1:3], *(x for x in own[3:] if x not in shared)])
    return history.assign(label=history["cell"].map(labels))


def commits(history: pd.DataFrame) -> list[Commit]:
    """The newest first."""
    columns: Columns = {
        "cell": _title,
        "status": lambda r: "failed" * r["failed"],
        "step (ms)": lambda r: number(1e3 * r["seconds"]),
        "step (yardsticks)": lambda r: number(r["relative"]),
        "time over the commit before": lambda r: times(_ratio(r, "relative")),
        "peak (MB)": lambda r: number(r["peak_bytes"] / MEGABYTE),
    }
    found = []
    for commit, rows in history.groupby("commit", sort=False):
        first = rows.iloc[0]
        changes = [change for row in rows.to_dict("records") for change in _changes(row)]
        worse, better = ([text for is_worse, text in changes if is_worse == x] for x in (1, 0))
        tables = [
            listing_of(f"On {machine}, {environment}", "", series, columns)
            for (machine, environment), series in rows.groupby(SERIES)
        ]
        date = f"{first['date']:%Y-%m-%d}"
        found.append(Commit(str(commit), date, first["subject"], worse, better, tables))
    return found[::-1]


def _changes(row: Row) -> Iterator[tuple[bool, str]]:
    """Whether it is for the worse, and what it is."""
    before, name = row["before"], _title(row)
    if row["failed"]:
        yield True, f"{name}: failed"
    elif before and before["failed"]:
        yield False, f"{name}: passed again"
    elif before:
        is_apart = not (
            row["relative_low"] <= before["relative_high"]
            and before["relative_low"] <= row["relative_high"]
        )
        for column, quantity in (("relative", "time"), ("peak_bytes", "memory")):
            ratio = _ratio(row, column)
            if max(ratio, 1 / ratio) > _NOTABLE and (is_apart or quantity == "memory"):
                yield ratio > 1, f"{name}: {times(ratio)} the {quantity}"


def _ratio(row: Row, column: str) -> float:
    before = row["before"][column] if row["before"] else math.nan
    return (row[column] or math.nan) / (before or math.nan)


def _title(row: Row) -> str:
    return f"{model_title(row['model'])}, {row['label']}"
