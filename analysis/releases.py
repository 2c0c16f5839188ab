"""Which route works under which release of torch, from `make bench-releases`."""

from pathlib import Path

import pandas as pd
from packaging.version import Version

from forcebench.records import read_records

from . import pitfalls
from .listings import Listing, entries, listing_of, pivoted, verbatim
from .tables import cell_table

_TRAINING = "way == 'custom_op_compile' and task == 'train'"
_ROUTE = ["subject", "model", "strategy"]


def listing(folder: Path) -> Listing:
    """A line for each route. It is `ok` under a release only if all its cells are."""
    releases = sorted((path.name for path in folder.iterdir()), key=Version)
    cells = pd.concat(_routes(folder / release).assign(release=release) for release in releases)
    outcomes = cells.groupby([*_ROUTE, "release"], sort=False)["status"].agg(_outcome)
    lines = pivoted(outcomes.reset_index(), _ROUTE, "release", sort=False)
    columns = {**verbatim(*_ROUTE), **entries("cells", releases, lambda r: r["status"])}
    return listing_of("By release of torch", "", lines, columns)


def _routes(folder: Path) -> pd.DataFrame:
    cells = pitfalls.named(cell_table(read_records(folder)))
    subjects = {"training": _TRAINING, **pitfalls.SECTIONS}
    routes = pd.concat(
        cells.query(query).assign(subject=pitfalls.title(name)) for name, query in subjects.items()
    )
    rows = routes.to_dict("records")
    return routes.assign(
        model=[pitfalls.model_with_switches(row) for row in rows],
        strategy=[pitfalls.strategy_with_keys(row) for row in rows],
    )


def _outcome(statuses: "pd.Series[str]") -> str:
    return ", ".join(sorted(set(statuses) - {"ok"})) or "ok"
