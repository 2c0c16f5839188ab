"""`forcebench compare`: the same cells in two results folders, such as two torch versions'."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from forcebench.errors import InputError
from forcebench.records import read_records
from forcebench.records.identity import differences
from forcebench.runner.pairing import PROCESSES_FOR_INTERVAL

from .listings import Listing, Row, listing_of, verbatim
from .tables import cell_table, time_ratio
from .units import number, plural, times

# The whole interval of a ratio must lie beyond this.
TIME_FACTOR = 1.1
MEMORY_FACTOR = 1.05
_REQUEST = [
    *(f"{group}_config" for group in ("model", "strategy", "task", "system", "target")),
    *("dtype", "threads", "allocator", "seed"),
]
_COMPARED = ("machine", "software", "variables", "code")
_PLAIN_NAMES = {"workload": "structures", "checkpoint": "checkpoints"}
_WORSE = ("slower", "more memory", "no longer ok")


@dataclass(frozen=True)
class Comparison:
    listing: Listing
    notes: list[str]
    is_worse: bool


def compare(first: Path, second: Path) -> Comparison:
    before, after = _cells(first), _cells(second)
    shared = [key for key in before if key in after]
    if not shared:
        raise InputError(f"{first} and {second} have no cell with the same config in common")
    for key in shared:
        if unlike := _differences(before[key], after[key], _COMPARED):
            what = " and ".join(_PLAIN_NAMES.get(field, field) for field in unlike)
            raise InputError(
                f"the two folders ran different {what} for `{before[key]['command']}`, so "
                "its times cannot be compared"
            )
    rows = [_compared(before[key], after[key]) for key in shared]
    notes = [f"A: {first}, {_described(before)}", f"B: {second}, {_described(after)}"]
    if unlike := sorted({one for key in shared for one in _differences(before[key], after[key])}):
        notes.append(f"They differ in {', '.join(unlike)}")
    notes += [
        f"Only in {name}, and left out: {plural(len(cells) - len(shared), 'cell')}"
        for name, cells in (("A", before), ("B", after))
        if len(cells) > len(shared)
    ]
    if few := sum(math.isnan(row["time"][1]) and not math.isnan(row["time"][0]) for row in rows):
        notes.append(
            f"The times of {plural(few, 'cell')} have no interval and no verdict: that takes "
            f"repeats={PROCESSES_FOR_INTERVAL} on both sides"
        )
    if paced := sum(row["is_paced"] for row in rows):
        notes.append(f"The time ratios of {plural(paced, 'cell')} are relative to the yardstick")
    if is_empty := all(math.isnan(row["time"][0]) for row in rows):
        notes.append("No cell is ok on both sides, so no time or memory was compared")
    columns = {
        **verbatim("model", "strategy", "task", "workload"),
        "A (ms)": lambda r: r["shown_before"],
        "B (ms)": _shown,
        "time, B/A": lambda r: times(*r["time"]),
        "memory, B/A": lambda r: times(r["memory"]),
        "verdict": lambda r: ", ".join(r["verdicts"]),
    }
    listing = listing_of("B against A", "", pd.DataFrame(rows), columns)
    is_worse = any(verdict in _WORSE for row in rows for verdict in row["verdicts"])
    return Comparison(listing, notes, is_worse or is_empty)


def _cells(folder: Path) -> dict[tuple[Any, ...], Row]:
    records = read_records(folder)
    if not records:
        raise InputError(f"{folder / 'records'} holds no records to compare")
    cells: dict[tuple[Any, ...], Row] = {}
    for row in cell_table(records).to_dict("records"):
        if cells.setdefault(tuple(row[column] for column in _REQUEST), row) is not row:
            raise InputError(
                f"{folder} holds `{row['command']}` from more than one machine, torch build or "
                "input: give each a folder of its own"
            )
    return cells


def _differences(before: Row, after: Row, along: Iterable[str] = ()) -> list[str]:
    return differences(before["description"], after["description"], along)


def _compared(before: Row, after: Row) -> dict[Any, Any]:
    # The yardstick runs on torch too, so it would hide a difference between machines or builds.
    is_paced = before["relative"] > 0 and after["relative"] > 0
    is_paced &= not _differences(before, after, ["code"])
    time = time_ratio(after, before, "relative" if is_paced else "seconds")
    memory = after["peak_bytes"] / (before["peak_bytes"] or math.nan)
    was_ok, is_ok = before["status"] == "ok", after["status"] == "ok"
    verdicts = {
        "no longer ok": was_ok and not is_ok,
        "now ok": is_ok and not was_ok,
        "slower": time[1] > TIME_FACTOR,
        "faster": time[2] < 1 / TIME_FACTOR,
        "more memory": memory > MEMORY_FACTOR,
        "less memory": memory < 1 / MEMORY_FACTOR,
        "noisy": before["noisy"] or after["noisy"],
    }
    found = [name for name, holds in verdicts.items() if holds]
    return {
        **after,
        "shown_before": _shown(before),
        "time": time,
        "is_paced": is_paced,
        "memory": memory,
        "verdicts": found,
    }


def _shown(cell: Row) -> str:
    return number(1e3 * cell["seconds"]) if cell["status"] == "ok" else cell["status"]


def _described(cells: dict[tuple[Any, ...], Row]) -> str:
    machines, versions = (
        {str(row[key]) for row in cells.values()} - {""} for key in ("machine", "torch")
    )
    return f"on {' and '.join(sorted(machines))}, torch {' and '.join(sorted(versions))}"
