"""A number in a page's prose: one column of the rows that match, or its range over them."""

import math
from collections.abc import Callable

import pandas as pd

from .units import MEGABYTE, count, error, number, times

_FORMS: dict[str, Callable[[float], str]] = {
    "seconds": lambda value: f"{number(1e3 * value)} ms",
    "peak_bytes": lambda value: f"{number(value / MEGABYTE)} MB",
    "matmul_flops": lambda value: f"{number(value / 1e9)} GFLOP",
    "matmul_share": lambda value: f"{number(100 * value, 2)} %",
    "error": error,
    **dict.fromkeys(["setup_cold_seconds", "setup_warm_seconds"], lambda v: f"{number(v, 2)} s"),
    **dict.fromkeys(["atoms", "break_even_cold", "break_even_warm"], count),
}


def quoted(table: pd.DataFrame, column: str, *filters: str) -> str:
    """A filter is `COLUMN=VALUE`, with commas between several values. Other columns are ratios."""
    for key, _, listed in (one.partition("=") for one in filters):
        if missing := set(listed.split(",")) - set(table[key].astype(str)):
            raise LookupError(f"no record has {key}={missing.pop()} among {' '.join(filters)}")
        table = table[table[key].astype(str).isin(listed.split(","))]
    if column == "count":
        return count(len(table))
    if table[column].isna().any():
        raise LookupError(f"{column} was not measured for all of {' '.join(filters)}")
    if len(table) == 1 and column not in _FORMS:
        row = table.iloc[0]
        return times(row[column], *(row.get(column + end, math.nan) for end in ("_low", "_high")))
    low, high = map(_FORMS.get(column, times), (table[column].min(), table[column].max()))
    return low if low == high else f"{low} to {high}"
