"""Which cells asv knows. It addresses them by index, so every commit must see the same list."""

import json
import os
from pathlib import Path

import yaml

from forcebench.runner.asv_side import suite_cells
from forcebench.runner.suites import Entry, cell_name, expand_suite

SUITES = Path(__file__).parents[1] / "configs" / "suite"
# Models and strategies that every commit is given, whatever its own package holds.
OWN_CONFIGS = Path(__file__).parent / "configs"
# Holds the list as the working tree names it, while another commit's forcebench is installed.
CATALOG = "ASV_FORCEBENCH_CATALOG"

Catalog = dict[str, dict[str, Entry]]


def catalog() -> Catalog:
    """`all` the suites' cells by name, and those of them that are `watched`."""
    if CATALOG in os.environ:
        stored = json.loads(Path(os.environ[CATALOG]).read_text())
        return {
            group: {name: Entry(*entry) for name, entry in cells.items()}
            for group, cells in stored.items()
        }
    watched = {
        cell_name(entry.settings): entry
        for path in (*SUITES.glob("watch.yaml"), *OWN_CONFIGS.glob("suite/*.yaml"))
        for entry in expand_suite(yaml.safe_load(path.read_text(encoding="utf-8")))
    }
    return {"all": suite_cells(SUITES) | watched, "watched": watched}
