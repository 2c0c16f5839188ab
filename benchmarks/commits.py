"""Measures a cell with an installed commit's forcebench, which may be older than this file."""

import ast
import json
import os
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from forcebench.records import Record, write_json
from forcebench.runner.asv_side import cell_records
from forcebench.runner.provenance import digest, package_folder
from forcebench.runner.suites import Entry

# The folder in which one asv command keeps the records of all its commits and rounds.
RECORDS = "ASV_FORCEBENCH_RECORDS"
# In it, by commit and cell, what `asv continuous` has measured before it asks the benchmarks.
PAIRED = "paired.json"
_NOTES = "notes.txt"


def is_measuring_a_commit() -> bool:
    return os.environ.get("ASV_ENV_TYPE") == "commit"


def import_runner() -> None:
    """Once in asv's fork server, and not again for each cell. A cell reports any failure."""
    with suppress(Exception):
        for module in ("runner.schedule", "systems.water"):
            import_module(f"forcebench.{module}")


def commit_records(name: str, entry: Entry) -> list[Record]:
    """This round's processes; none if the cell failed in any round, as asv keeps the last alone."""
    if RECORDS in os.environ and (paired := Path(os.environ[RECORDS], PAIRED)).exists():
        return json.loads(paired.read_text())[os.environ["ASV_COMMIT"]].get(name, [])
    measured = Path(f"{digest(name)}.kept")  # in the working folder of this round
    if not measured.exists():
        write_json(measured, {"records": _measured(name, entry)})
    return json.loads(measured.read_text())["records"]


def notes(kept: Path) -> list[str]:
    """What a command's cells had to say, since asv hides their output."""
    path = kept / _NOTES
    return (
        list(dict.fromkeys(path.read_text(encoding="utf-8").splitlines())) if path.exists() else []
    )


def has_our_yardstick(commit: str, package: Path) -> bool:
    is_ours = _yardstick(package) == _yardstick(Path(__file__).parents[1] / "src/forcebench")
    if not is_ours:
        note(commit, "its yardstick is missing or not the working tree's: no relative times")
    return is_ours


def _measured(name: str, entry: Entry) -> list[Record]:
    settings, commit = entry.settings | {"repeats": 1, "yardstick": True}, os.environ["ASV_COMMIT"]
    if not has_our_yardstick(commit, package_folder()):
        del settings["yardstick"]
    try:
        (record,) = cell_records(name, Entry(settings, entry.expect))
    except Exception as error:  # raising would cost the whole comparison its table
        note(commit, f"{name}: {type(error).__name__}: {error}")
        return []
    if record["status"] != "ok":
        note(commit, f"{name}: {record['status']}: {record['reason']}")
    return [record] if all(one["status"] == "ok" for one in _kept(name, record)) else []


def _yardstick(package: Path) -> str | None:
    """Its code, without comments and docstrings."""
    path = package / "worker/yardstick.py"
    if not path.exists():
        return None
    return re.sub(r'""".*?"""', "", ast.unparse(ast.parse(path.read_bytes())), flags=re.DOTALL)


def note(commit: str, text: str) -> None:
    line = " ".join([f"{commit[:8]}:", *text.split()])
    if RECORDS not in os.environ:
        print(line)
    else:
        (kept := Path(os.environ[RECORDS])).mkdir(parents=True, exist_ok=True)
        with (kept / _NOTES).open("a", encoding="utf-8") as file:
            print(line, file=file)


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
