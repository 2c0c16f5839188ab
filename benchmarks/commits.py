"""Measures a cell with an installed commit's forcebench, which may be older than this file."""

import json
import os
import traceback
from pathlib import Path

from forcebench.records import Record, write_json
from forcebench.runner.asv_side import cell_records
from forcebench.runner.provenance import digest
from forcebench.runner.suites import BOOKKEEPING, Entry

# The folder in which one asv command keeps the records of all its commits and rounds.
RECORDS = "ASV_FORCEBENCH_RECORDS"


def is_measuring_a_commit() -> bool:
    return os.environ.get("ASV_ENV_TYPE") == "commit"


def commit_records(name: str, entry: Entry) -> list[Record]:
    """This round's process; none if the cell failed in any round, as asv keeps the last alone."""
    measured = Path(f"{digest(name)}.kept")  # in the working folder of this round
    if not measured.exists():
        write_json(measured, {"records": _measured(name, entry)})
    return json.loads(measured.read_text())["records"]


def _measured(name: str, entry: Entry) -> list[Record]:
    settings = entry.settings | {"repeats": 1, "yardstick": True}
    if "yardstick" not in BOOKKEEPING:
        print("this commit has no yardstick, so only its memory and errors can be compared")
        del settings["yardstick"]
    try:
        (record,) = cell_records(name, Entry(settings, entry.expect))
    except Exception:  # raising would cost the whole comparison its table
        traceback.print_exc()
        return []
    if record["status"] != "ok":
        print(f"{name}: {record['status']}: {record['reason']}")
    return [record] if all(one["status"] == "ok" for one in _kept(name, record)) else []


def _kept(name: str, record: Record) -> list[Record]:
    """Stores the record as one more process of its cell, and gives them all."""
    if RECORDS not in os.environ:
        return [record]
    command, commit = Path(os.environ[RECORDS]), os.environ["ASV_COMMIT"]
    stem = "-".join([*name.split("/")[:4], digest(name)[:10]])
    folder = command / commit[:8] / "records"
    earlier = [json.loads(path.read_text()) for path in folder.glob(f"{stem}-*.json")]
    record |= {"run": command.name, "repeat": len(earlier)}
    record["environment"] |= {"commit": commit, "dirty": False}
    write_json(folder / f"{stem}-{len(earlier)}.json", record)
    return [*earlier, record]
