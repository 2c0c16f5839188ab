"""asv's stored results for the watched cells, as tables over commits. Needs neither asv nor git."""

import json
import logging
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from .listings import Listing, Row, entries, listing_of, pivoted
from .names import model_title
from .units import MEGABYTE, number

_BENCHMARKS = {"relative": "track_relative_time", "peak_bytes": "track_memory"}
_log = logging.getLogger(__name__)


def read_history(folder: Path, asv_site: Path | None = None) -> list[pd.DataFrame]:
    """A table for each machine and environment, with a row for each commit and cell, oldest first.

    `relative` (`_low`, `_high`: its quartiles) and `peak_bytes` are NaN where not measured.
    Dates misorder rebased commits, so git's order is taken from asv's site where there is one.
    """
    rows: list[dict[str, Any]] = []
    for path in sorted(folder.glob("*/*-*.json")):
        try:
            rows += list(_rows(json.loads(path.read_text(encoding="utf-8-sig"))))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as damage:
            _log.warning("skipping the damaged asv result %s: %r", path, damage)
    if not rows:
        return []
    table, revisions = pd.DataFrame(rows), {}
    if asv_site and (index := asv_site / "index.json").exists():
        hashes = json.loads(index.read_text(encoding="utf-8"))["revision_to_hash"]
        revisions = {commit[:8]: int(revision) for revision, commit in hashes.items()}
    table = table.assign(revision=table["commit"].map(revisions)).sort_values(["revision", "date"])
    return [series for _, series in table.groupby(["machine", "environment"])]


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
            "commit": stored["commit_hash"][:8],
            "date": datetime.fromtimestamp(stored["date"] / 1e3, UTC),
            **{"cell": cell, "model": model, "strategy": strategy, "task": task},
            **{"relative_low": math.nan, "relative_high": math.nan},
            **row,
        }


def listing(series: pd.DataFrame) -> Listing:
    return listing_of(
        f"On {series['machine'].iloc[0]}, {series['environment'].iloc[0]}",
        "Step time in yardsticks, and peak memory. The newest commit is first.",
        pivoted(series, ["cell"], "commit"),
        {
            "cell": lambda r: f"{model_title(r['model'])}, {r['strategy']}, {r['task']}",
            **entries("cells", series["commit"].unique()[::-1], _shown),
        },
    )


def _shown(row: Row) -> str:
    if row["failed"]:
        return "failed"
    return f"{number(row['relative'])}, {number(row['peak_bytes'] / MEGABYTE)} MB"
