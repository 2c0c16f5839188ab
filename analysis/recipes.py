"""Which way of compiling works on which package, from the `recipes` suite."""

import pandas as pd

from .diagnoses import diagnosed
from .listings import Listing, Row, entries, listing_of, verbatim


def listing(cells: pd.DataFrame) -> Listing:
    """A line for each model and task. A failure goes by the name of its diagnosis."""
    compiled = diagnosed(cells).query("strategy != 'eager'")
    lines = [
        {
            "model": model,
            "task": task,
            "outcomes": {row["strategy"]: _outcome(row) for row in some.to_dict("records")},
        }
        for (model, task), some in compiled.groupby(["model", "task"])
    ]
    columns = {**verbatim("model", "task"), **entries("outcomes", compiled["strategy"].unique())}
    return listing_of("Compiling the packages", "", pd.DataFrame(lines), columns)


def _outcome(cell: Row) -> str:
    return "ok" if cell["status"] == "ok" else str(cell["diagnosis"])
