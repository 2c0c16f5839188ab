"""Which way of compiling works on which package, from the `recipes` suite."""

import pandas as pd

from .diagnoses import diagnosed
from .listings import Listing, Row, entries, listing_of, pivoted, verbatim


def listing(cells: pd.DataFrame) -> Listing:
    """A line for each model and task. A failure goes by the name of its diagnosis."""
    compiled = diagnosed(cells).query("strategy != 'eager'")
    lines = pivoted(compiled, ["model", "task"], "strategy")
    outcomes = entries("cells", compiled["strategy"].unique(), _outcome)
    return listing_of("Compiling the packages", "", lines, verbatim("model", "task") | outcomes)


def _outcome(cell: Row) -> str:
    return "ok" if cell["status"] == "ok" else str(cell["diagnosis"])
