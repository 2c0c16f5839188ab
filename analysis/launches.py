"""Each package's trainer with and without `forcebench launch`: the cells of `task=trainer`."""

import json
import math
from operator import itemgetter

import pandas as pd

from forcebench.integrations import checkpoint_format

from .identity import EQUAL_SUBJECT
from .listings import Columns, Listing, Row, listing_of, ratio, verbatim
from .names import FAMILIES
from .units import error, number, times

_TITLES = {
    "launch_steps": "A training step inside each trainer",
    "launch_runs": "Whole runs, with their start-up",
    "launch_conditions": "Where the trainers ran",
}


def listings(cells: pd.DataFrame) -> dict[str, Listing]:
    """A row for each launched cell that passed. `cells` may hold our own models' steps too."""
    rows = sorted(cells.query("status == 'ok'").to_dict("records"), key=itemgetter("family"))
    subject = itemgetter(*EQUAL_SUBJECT)
    plain = {subject(row): row for row in rows if row["strategy"] == "eager"}
    alone = {_kind(row): row["seconds"] for row in rows if not row["upstream"]}
    table = pd.DataFrame(
        row | {"plain": plain[subject(row)], "alone": alone.get(_kind(row), math.nan)}
        for row in rows
        if "cold_run_seconds" in row["metrics"] and subject(row) in plain
    )
    columns: dict[str, Columns] = {
        "launch_steps": {
            "trainer": _trainer,
            "dtype": itemgetter("dtype"),
            "plain (ms)": lambda r: number(1e3 * r["plain"]["seconds"]),
            "launched (ms)": lambda r: number(1e3 * r["seconds"]),
            "speed-up": lambda r: ratio(r, "speedup"),
            "our model alone (ms)": lambda r: number(1e3 * r["alone"]),
            "share of its gain": lambda r: number(r["alone"] / r["seconds"], 2),
        },
        "launch_runs": {
            "trainer": _trainer,
            "data": lambda r: json.loads(r["system_config"]).get("description", r["workload"]),
            "plain (s)": lambda r: number(_whole(r["plain"])),
            "launched (s)": lambda r: number(_whole(r)),
            "speed-up": lambda r: times(_whole(r["plain"]) / _whole(r)),
            "with an empty cache (s)": lambda r: number(r["metrics"]["cold_run_seconds"]),
            "final forces differ by": lambda r: error(r["error"]),
        },
        "launch_conditions": {
            "package": _package,
            **verbatim("torch", "machine"),
            "threads": lambda r: str(r["threads"]),
            "other load": lambda r: "yes" if r["noisy"] or r["plain"]["noisy"] else "no",
        },
    }
    return {name: listing_of(title, "", table, columns[name]) for name, title in _TITLES.items()}


def _kind(row: Row) -> tuple[object, ...]:
    """What our own model's step must share with a trainer's. Converted records have no `run`."""
    shared = itemgetter("family", "system", "dtype", "machine", "threads", "allocator")
    return *shared(row), json.loads(row["strategy_config"])["name"], not row["run"]


def _trainer(row: Row) -> str:
    strategy = f" ({row['strategy']})" * (row["strategy"] != "custom_op")
    return FAMILIES[row["family"]].trainer.split()[0] + strategy


def _whole(row: Row) -> float:
    return row["metrics"]["run_seconds"]


def _package(row: Row) -> str:
    name = checkpoint_format(row["family"])[0].name
    return f"{name} {row['packages'].get(name, '')}"
