"""Each package's trainer with and without `forcebench launch`, from `make bench-launch`."""

import json
from pathlib import Path
from statistics import median

import pandas as pd

from .listings import Listing, listing_of, verbatim
from .units import error, number, times


def launch_table(folder: Path) -> pd.DataFrame:
    """A row for each trainer. A step is the median one, so the first steps' set-up is left out."""
    rows = []
    for path in sorted(folder.glob("*.json")):
        record = json.loads(path.read_text(encoding="utf-8"))
        runs = record.pop("runs")
        steps = {f"{way}_step": median(run["step_seconds"]) for way, run in runs.items()}
        wholes = {way: run["seconds"] for way, run in runs.items() if "seconds" in run}
        rows.append(record | steps | wholes)
    return pd.DataFrame(rows)


def steps(table: pd.DataFrame) -> Listing:
    return listing_of(
        "A training step inside each trainer",
        "",
        table,
        {
            **verbatim("trainer", "dtype"),
            "plain (ms)": lambda r: number(1e3 * r["plain_step"]),
            "launched (ms)": lambda r: number(1e3 * r["launched_step"]),
            "speed-up": lambda r: times(r["plain_step"] / r["launched_step"]),
            "our model alone (ms)": lambda r: number(1e3 * r["native_step"]),
            "share of its gain": lambda r: number(r["native_step"] / r["launched_step"], 2),
        },
    )


def runs(table: pd.DataFrame) -> Listing:
    return listing_of(
        "Whole runs, with their start-up",
        "",
        table,
        {
            **verbatim("trainer", "data"),
            "plain (s)": lambda r: number(r["plain"]),
            "launched (s)": lambda r: number(r["launched"]),
            "speed-up": lambda r: times(r["plain"] / r["launched"]),
            "with an empty cache (s)": lambda r: number(r["cold"]),
            "final forces differ by": lambda r: error(r["force_difference"]),
        },
    )


def conditions(table: pd.DataFrame) -> Listing:
    return listing_of(
        "Where the trainers ran",
        "",
        table,
        {
            **verbatim("package", "torch", "machine"),
            "threads": lambda r: str(r["threads"]),
            "other load": lambda r: "yes" if r["noisy"] else "no",
        },
    )
