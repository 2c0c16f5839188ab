"""What the benchmarks call inside asv's processes. Those are many, so heavy imports wait."""

import json
from pathlib import Path

import yaml

from forcebench.records import Record, write_json
from forcebench.runner.suites import Entry, cell_name, expand_suite

# Names the file in which `make bench` hands asv's processes its records, by cell.
CHANNEL = "ASV_FORCEBENCH_CHANNEL"


def suite_cells(folder: Path) -> dict[str, Entry]:
    """Every cell of every suite in the folder, by name."""
    cells: dict[str, Entry] = {}
    for path in sorted(folder.glob("*.yaml")):
        for entry in expand_suite(yaml.safe_load(path.read_text(encoding="utf-8"))):
            cells.setdefault(cell_name(entry.settings), entry)
    return cells


def cell_records(name: str, entry: Entry) -> list[Record]:
    """Under plain asv: the first benchmark measures the cell, and the others read its records.

    They share the working folder that asv makes for `setup_cache`, and deletes afterwards.
    """
    from forcebench.runner.provenance import digest

    saved = Path(f"{digest(name)}.json")
    if not saved.exists():
        from forcebench.runner.cells import build_cell
        from forcebench.runner.progress import make_console
        from forcebench.runner.schedule import run_cells

        cell = build_cell(Entry(entry.settings | {"out": "."}, entry.expect))
        write_json(saved, {"records": run_cells([cell], make_console())[0].records()})
    return json.loads(saved.read_text())["records"]
