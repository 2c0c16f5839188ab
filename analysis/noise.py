"""Ratios whose true value is known, and what their intervals and `asv continuous` made of them.

The folder holds `twins`, which are equal cells under several machine labels, and the comparisons of
`devtools/false_alarms.py`: `planted-PERCENT`, each with a `base` and a `head`.
"""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from forcebench.records import read_records
from forcebench.runner.pairing import alarms

from .listings import Listing, Row
from .tables import cell_table, time_ratio
from .units import number

_CELL = ["model", "strategy", "task"]
_FACTORS = (1.1, 1.05)  # asv's default, and a narrower one


def known_ratios(folder: Path) -> pd.DataFrame:
    """A row for each two cells that took turns."""
    return pd.DataFrame([*_twins(folder / "twins"), *_planted(folder)])


def between_runs(folder: Path) -> pd.DataFrame:
    """The factors by which each cell's `raw` and `relative` time moved, with the code unchanged."""
    one, other = (_cells(path / "base") for path in _comparisons(folder)[:2])
    ratios = (one[["seconds", "relative"]] / other[["seconds", "relative"]]).dropna()
    return ratios.where(ratios > 1, 1 / ratios).rename(columns={"seconds": "raw"})


def listing(ratios: pd.DataFrame) -> Listing:
    rows = []
    for name, some in ratios.groupby("comparison", sort=False):
        covered = some["truth"].between(some["low"], some["high"])
        intervals = list(zip(some["ratio"], some["low"], some["high"], strict=True))
        rows.append(
            [
                str(name),
                f"{some['ratio'].min():.2f} to {some['ratio'].max():.2f}",
                f"±{number(100 * ((some['high'] / some['low']).median() ** 0.5 - 1), 2)} %",
                f"{covered.sum()} of {len(some)}",
                *(str(sum(any(alarms(*x, factor)) for x in intervals)) for factor in _FACTORS),
            ]
        )
    header = ["compared", "ratios", "median interval", "it holds the truth"]
    flagged = [f"flagged at {factor}" for factor in _FACTORS]
    return Listing("Ratios whose true value is known", "", header + flagged, rows)


def _twins(folder: Path) -> Iterator[dict[str, Any]]:
    for _, cells in cell_table(read_records(folder)).groupby([f"{key}.name" for key in _CELL]):
        for one, other in combinations(cells.to_dict("records"), 2):
            yield _compared("equal cells of the study", 1, one, other)


def _planted(folder: Path) -> Iterator[dict[str, Any]]:
    for path in _comparisons(folder):
        base, head = (_cells(path / side).to_dict("index") for side in ("base", "head"))
        for cell in filter(head.__contains__, base):
            percent = _percent(path) if base[cell]["task.name"] == "train" else 0
            name = f"watched cells, {percent} % slower" if percent else "watched cells, unchanged"
            yield _compared(name, 1 + percent / 100, base[cell], head[cell])


def _compared(name: str, truth: float, base: Row, head: Row) -> dict[str, Any]:
    ratio = dict(zip(("ratio", "low", "high"), time_ratio(head, base), strict=True))
    return {"comparison": name, "truth": truth, **ratio}


def _comparisons(folder: Path) -> list[Path]:
    return sorted(folder.glob("planted-*"), key=_percent)


def _percent(comparison: Path) -> int:
    return int(comparison.name.partition("-")[2])


def _cells(folder: Path) -> pd.DataFrame:
    return cell_table(read_records(folder)).query("status == 'ok'").set_index(_CELL)
