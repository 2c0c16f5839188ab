"""Why a cell failed and what to do instead, from the entries of `templates/diagnoses.yaml`."""

import re
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from pathlib import Path

import pandas as pd
import yaml

from .identity import EQUAL_SUBJECT
from .listings import Row
from .tables import winners


@dataclass(frozen=True)
class Diagnosis:
    name: str
    title: str
    cause: str
    cure: str
    when: list[str]
    evidence: list[str] = field(default_factory=list)


@cache
def catalogue() -> dict[str, Diagnosis]:
    text = (Path(__file__).parent / "templates/diagnoses.yaml").read_text(encoding="utf-8")
    return {name: Diagnosis(name, **entry) for name, entry in yaml.safe_load(text).items()}


def diagnosed(cells: pd.DataFrame) -> pd.DataFrame:
    """Adds `diagnosis`, which is empty for a cell that passed as declared, and `instead`.

    `instead` is the fastest strategy that passed on the same model and work, if one did.
    """
    rows, subject = cells.to_dict("records"), itemgetter(*EQUAL_SUBJECT)
    fastest = {subject(row): row["strategy"] for row in winners(cells).to_dict("records")}
    return cells.assign(
        diagnosis=list(map(_diagnosis, rows)),
        instead=[fastest.get(subject(row), "") * (row["status"] != "ok") for row in rows],
    )


def _diagnosis(cell: Row) -> str:
    if cell["status"] == "ok" and cell["as_declared"]:
        return ""
    text = f"{cell['status']}: {cell['reason']} {cell['command']}"
    entries = catalogue().values()
    return next(one.name for one in entries if all(re.search(each, text) for each in one.when))
