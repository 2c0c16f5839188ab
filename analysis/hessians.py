"""A whole Hessian beside mace-torch's own, from `make bench-hessian`."""

import json
from pathlib import Path

import pandas as pd

from .listings import Listing, listing_of, verbatim
from .units import error, number, times


def listing(folder: Path) -> Listing:
    rows = []
    for path in sorted(folder.glob("mace-*.json"), reverse=True):
        record = json.loads(path.read_text(encoding="utf-8"))
        runs = record["runs"]
        (theirs,) = (runs[way]["seconds"] for way in runs if way.startswith("get_hessian"))
        shared = {"heap": record["allocator"], "theirs": theirs}
        rows += [{**shared, "computed by": way, **run} for way, run in runs.items()]
    return listing_of(
        "A whole Hessian",
        "",
        pd.DataFrame(rows),
        {
            **verbatim("heap", "computed by"),
            "time (s)": lambda r: number(r["seconds"]),
            "speed-up": lambda r: times(r["theirs"] / r["seconds"]),
            "error": lambda r: error(r["error"]),
        },
    )
