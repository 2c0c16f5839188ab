"""Our gain over each package: by our own model, or by the package's model on our kernels."""

import pandas as pd

from forcebench.runner.pairing import PROCESSES_FOR_INTERVAL

from .names import config_name, family_of
from .upstream import accelerated_table, headlines, ladder_table


def gain_table(cells: pd.DataFrame) -> pd.DataFrame:
    """Our fastest cell on each piece of work that a package did too, with `over_best`.

    `rank` is 0 for the comparison that best stands for its model and task: one with an interval, in
    the usual conditions, on real structures, from the suite that compares most, and on water.
    """
    rows = []
    if len(ladders := ladder_table(cells)):
        repeated = ladders[ladders["processes"] >= PROCESSES_FOR_INTERVAL]
        covered = repeated.loc[~repeated["upstream"], "ladder"]
        chosen = ladders.index.isin(repeated.index) | ~ladders["ladder"].isin(covered)
        rows = headlines(ladders[chosen]).to_dict("records")
    rows += accelerated_table(cells).to_dict("records")
    rows = [row for row in rows if row["over_best"] > 0 or row["status"] != "ok"]
    if not rows:
        return cells.iloc[:0]
    table = pd.DataFrame(rows)
    preference = pd.DataFrame(
        {
            "has_interval": table["over_best_low"].notna(),
            "is_usual": (table["dtype"] == "float32") & (table["allocator"] == "warm"),
            "is_real": table["system"] == "file",
            "compared": table.groupby("suite")["suite"].transform("size"),
            "is_water": table["system"] == "water",
            "is_ours": ~table["upstream"],
            "atoms": table["atoms"],
        }
    )
    table = table.loc[preference.sort_values([*preference.columns], ascending=False).index]
    return table.assign(rank=table.groupby(["machine", "model", "task"]).cumcount()).sort_index()


def leading(gains: pd.DataFrame) -> pd.DataFrame:
    """One row for each package's model, all of one task on one machine."""
    first = gains[gains["rank"] == 0].sort_values("upstream", kind="stable")
    first = first.assign(architecture=list(map(family_of, first.to_dict("records"))))
    groups = [
        rows.drop_duplicates("architecture") for _, rows in first.groupby(["machine", "task"])
    ]
    return max(groups, key=prominence)


def prominence(cells: pd.DataFrame) -> tuple[bool, int]:
    """Of several tasks' cells, the first screen shows training, or else the most."""
    return config_name(cells.to_dict("records")[0], "task") == "train", len(cells)
