"""Which series of asv's history a commit's results join.

A new torch, processor, file of structures or any other change of the records' description starts
another series, so that it is not taken for a commit's doing.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

import yaml

from forcebench.core.cache import digest
from forcebench.records.identity import Description

# By series and cell, with the series that was used last at the end. asv would read a `.json`.
_FILE = "series.yaml"


def last_series(results: Path) -> dict[str, str]:
    """As a requirement of asv's environment, which puts it into the names of the results."""
    return {"setup": names[-1]} if (names := list(_known(results))) else {}


def joined_series(
    results: Path,
    settings: Mapping[str, Description],
    unlike: Callable[[Description, Description], list[str]],
) -> dict[str, str]:
    """The same for cells with these settings, which the series takes in."""
    known = _known(results)
    if settings:
        fitting = (
            name
            for name, cells in reversed(known.items())
            if not any(unlike(cells.get(cell, {}), one) for cell, one in settings.items())
        )
        cells = known.pop(name := next(fitting, digest(settings)[:8]), {})
        known[name] = cells | {cell: cells.get(cell, {}) | one for cell, one in settings.items()}
        (partial := results / f"{_FILE}.partial").write_text(yaml.safe_dump(known, sort_keys=False))
        partial.replace(results / _FILE)
    return last_series(results)


def _known(results: Path) -> dict[str, dict[str, Description]]:
    return yaml.safe_load(path.read_text()) if (path := results / _FILE).exists() else {}
