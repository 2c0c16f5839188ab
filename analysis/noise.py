"""What `asv continuous` saw on scratch commits: a folder for each, with `base` and `head` in it."""

from pathlib import Path

import pandas as pd

from forcebench.records import read_records

from .listings import Listing
from .tables import cell_table

_MEASURES = {"raw": "seconds", "relative": "relative", "memory": "peak_bytes"}


def noise_table(folder: Path) -> pd.DataFrame:
    """For each comparison and cell, head over base in `raw` time, `relative` time and `memory`.

    The columns that end in `_change` hold the ratio's distance from 1, as a factor above 1.
    """
    found = []
    for comparison in sorted(folder.iterdir()):
        base, head = (
            cell_table(read_records(comparison / side)).set_index(["model", "strategy", "task"])
            for side in ("base", "head")
        )
        ratios = pd.DataFrame({name: head[key] / base[key] for name, key in _MEASURES.items()})
        changes = ratios.where(ratios > 1, 1 / ratios).add_suffix("_change")
        names = {"comparison": comparison.name, "kind": comparison.name.rstrip("-0123456789")}
        found.append(ratios.join(changes).assign(**names).reset_index())
    return pd.concat(found, ignore_index=True)


def listing(table: pd.DataFrame) -> Listing:
    def span(ratios: "pd.Series[float]") -> str:
        return f"{ratios.min():.2f} to {ratios.max():.2f}"

    rows = [
        [str(name).replace("-", " "), *(span(cells[measure]) for measure in _MEASURES)]
        for name, cells in table.groupby("comparison", sort=False)
    ]
    return Listing("Head over base", "", ["head", "raw time", "relative time", "memory"], rows)
