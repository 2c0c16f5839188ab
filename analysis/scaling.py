"""How time and memory grow with the number of atoms, and with the number of structures."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd

from .identity import EQUAL_SUBJECT

# Cost per atom should be flat from 1,500 to 15,000 atoms. Supercells miss round numbers, so the
# upper end admits one that is slightly larger.
FLAT_ATOMS = (1_500, 15_500)
_SIZES_FOR_FIT = 3
# The keys of a system's config that each kind of sweep changes.
SWEPT = {"atoms": {"atoms", "repeat"}, "structures": {"structures"}}


def sweeps(table: pd.DataFrame) -> pd.DataFrame:
    """The cells of every series that has three sizes or more, failed ones included.

    `axis` is `atoms` or `structures`, and `size` the cell's value of it. The cells of a `sweep`
    differ in size and strategy alone.
    """
    found = []
    for axis, keys in SWEPT.items():
        fixed = [
            json.dumps({key: value for key, value in json.loads(text).items() if key not in keys})
            for text in table["system_config"]
        ]
        cells = table.assign(axis=axis, size=table[axis], fixed=fixed)
        for _, sweep in cells.groupby(["same_but_size", "fixed"], sort=False):
            sizes = sweep.groupby("strategy")["size"].transform("nunique")
            if (sizes >= _SIZES_FOR_FIT).any():
                found.append(sweep[sizes >= _SIZES_FOR_FIT].sort_values("size", kind="stable"))
    numbered = [sweep.assign(sweep=number) for number, sweep in enumerate(found)]
    return pd.concat(numbered) if numbered else pd.DataFrame()


def scaling_table(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each strategy of each sweep.

    - `exponent`: the least-squares slope of log time against log size, over the cells that passed,
      from `smallest` to `largest`. Fixed costs flatten it, so `exponent_large` starts at 1,500
      atoms. Each needs three sizes.
    - `time_flatness`, `memory_flatness`: the largest over the smallest cost per atom, among the
      sizes from `flat_from` to `flat_to` atoms.
    - `failed`: the size and status of each cell that did not pass.
    """
    cells = sweeps(table)
    if cells.empty:
        return cells
    series = cells.sort_index().groupby(["sweep", "strategy"], sort=False)
    rows = [_summary(one.sort_values("size")) for _, one in series]
    return pd.DataFrame(rows).sort_values("sweep", kind="stable", ignore_index=True)


def one_size_per_sweep(table: pd.DataFrame) -> pd.DataFrame:
    """The table with each sweep cut to one size: the largest at which most strategies passed."""
    cells = sweeps(table)
    if cells.empty:
        return table
    subjects = table.groupby(EQUAL_SUBJECT).ngroup()
    passed = (table["status"] == "ok").groupby(subjects).transform("sum")
    ranked = cells.assign(passed=passed.loc[cells.index].to_numpy())
    chosen = ranked.sort_values(["passed", "size"]).drop_duplicates("sweep", keep="last")
    swept, kept = (subjects.isin(subjects.loc[rows.index]) for rows in (cells, chosen))
    return table[kept | ~swept]


def _summary(series: pd.DataFrame) -> dict[str, Any]:
    passed = series[series["seconds"].notna()]
    flat = passed[passed["atoms"].between(*FLAT_ATOMS)]
    failed = series[series["status"] != "ok"]
    names = ["sweep", "axis", "model", "strategy", "task", "system", "conditions"]
    return {
        **{name: series[name].iloc[0] for name in names},
        "smallest": passed["size"].min(),
        "largest": passed["size"].max(),
        "exponent": _exponent(passed),
        "exponent_large": _exponent(passed[passed["atoms"] >= FLAT_ATOMS[0]]),
        "flat_from": flat["atoms"].min(),
        "flat_to": flat["atoms"].max(),
        "time_flatness": _flatness(flat, "seconds"),
        "memory_flatness": _flatness(flat, "peak_bytes"),
        "failed": list(zip(failed["size"], failed["status"], strict=True)),
    }


def _exponent(cells: pd.DataFrame) -> float:
    cells = cells[cells["size"].notna()]
    if cells["size"].nunique() < _SIZES_FOR_FIT:
        return math.nan
    return float(np.polyfit(np.log(cells["size"]), np.log(cells["seconds"]), 1)[0])


def _flatness(cells: pd.DataFrame, column: str) -> float:
    cells = cells[cells[column] > 0]
    per_atom = cells[column] / cells["atoms"]
    return per_atom.max() / per_atom.min() if cells["atoms"].nunique() > 1 else math.nan
