"""The report on a results folder: the site, every cell as CSV, and the main tables as Markdown."""

import json
import math
from pathlib import Path
from typing import Any

import pandas as pd

from forcebench.errors import InputError
from forcebench.records import Record, read_records
from forcebench.runner.pairing import PROCESSES_FOR_INTERVAL

from . import dynamics, listings
from .dashboard import write_pages
from .diagnoses import diagnosed
from .identity import SETS, WITH_KERNELS, newest_cells
from .names import model_title
from .scaling import one_size_per_sweep, scaling_table
from .tables import cell_table, winners
from .units import number, plural
from .upstream import headlines, ladder_table

_CSV = [
    *("suite", "machine", "model", "strategy", "task", "system", "workload", "target", "dtype"),
    *("threads", "atoms", "status", "reason", "processes", "noisy", "seconds", "seconds_low"),
    *("seconds_high", "speedup", "speedup_low", "speedup_high", "peak_bytes", "setup_cold_seconds"),
    *("setup_warm_seconds", "error", "tolerance", "quantity", "torch", "commit", "command"),
    "diagnosis",
]
# These run small systems to see what fails, so their times are no advice.
_FOR_VERDICTS = ("pitfalls", "recipes")


def write_report(directory: str | Path) -> Path:
    """Write `index.html` and its fellow pages, `summary.md` and `cells.csv` in `directory/site`.

    A folder without records of its own is read as one suite for each folder in it. asv's results
    in `directory/asv` give the history, which can also stand alone.
    """
    directory = Path(directory)
    inner = [
        path.parent for path in sorted(directory.glob("*/records")) if path.parent.name != "local"
    ]
    has_history = any(directory.glob("asv/*/*-*.json"))
    if has_history and not (inner or (directory / "records").is_dir()):
        suites = {}
    elif (directory / "records").is_dir() or not inner:
        suites = {"": read_records(directory)}
    else:
        inner.sort(key=lambda folder: folder.name != "study")  # its cells lead every figure
        suites = {folder.name: read_records(folder) for folder in inner}
    if not (has_history or any(suites.values())):
        raise InputError(f"{directory / 'records'} holds no records to report")
    site = directory / "site"
    try:
        _write_site({name: records for name, records in suites.items() if records}, site)
    except OSError as error:
        raise InputError(f"cannot write the report in {site}: {error}") from error
    return site / "index.html"


def _write_site(suites: dict[str, list[Record]], site: Path) -> None:
    site.mkdir(exist_ok=True)
    if not suites:
        write_pages(pd.DataFrame(), [], site)
        return
    everything = diagnosed(_side_by_side(suites))
    everything["is_trap"] = everything["suite"].isin(_FOR_VERDICTS) & (len(suites) > 1)
    table = everything[~everything["is_trap"]]
    records = [one for each in suites.values() for one in each]
    ladders, reduced = ladder_table(table), one_size_per_sweep(table)
    answer, failures = listings.answer(winners(reduced)), listings.failures(everything)
    headline = listings.against_upstream(headlines(ladders))
    ladder, scaling = listings.ladder(ladders), listings.scaling(scaling_table(table))
    metrics, facts = listings.task_metrics(table), _machines(records)
    metrics = [*dynamics.listings(table).values(), *metrics]
    notes = _notes(table, ladders, cut=len(reduced) < len(table))

    write_pages(everything, [*facts.values(), *notes], site)
    as_csv = everything[_CSV].map(_inert).to_csv(index=False, lineterminator="\n")
    (site / "cells.csv").write_text(as_csv, encoding="utf-8")

    summary = [
        "# forcebench results\n",
        *(f"{listings.markdown_text(line)}\n" for line in [*facts.values(), *notes]),
        *(
            one.markdown()
            for one in [answer, headline, ladder, scaling, *metrics, failures]
            if one.rows
        ),
    ]
    (site / "summary.md").write_text("\n".join(summary), encoding="utf-8")


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = value.replace("\r", " ")  # which the writer may leave unquoted, as the end of a row
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t")) else text


def _side_by_side(suites: dict[str, list[Record]]) -> pd.DataFrame:
    """All cells in one table. Suites ran at different times, so no ratio or name may span two."""
    tables = [cell_table(records).assign(suite=name) for name, records in suites.items()]
    is_mixed = len({machine for table in tables for machine in table["machine"]}) > 1
    for table in tables:
        if is_mixed and table["machine"].nunique() == 1:
            table["workload"] += ", on " + table["machine"]
    cells = pd.concat(tables, ignore_index=True)
    is_shared = cells.groupby("workload")["suite"].transform("nunique") > 1
    cells.loc[is_shared, "workload"] += " (" + cells.loc[is_shared, "suite"] + ")"
    for column in ("workload_hash", *SETS):
        cells[column] += " " + cells["suite"]
    cells["system_config"] = [
        json.dumps(json.loads(config) | {"suite": suite})
        for config, suite in zip(cells["system_config"], cells["suite"], strict=True)
    ]
    return cells


def _machines(records: list[Record]) -> dict[str, str]:
    """A line for each machine: its hardware, and the settings of the cells that are shown."""
    rows = []
    for identity, processes in newest_cells(records):
        for process in processes:
            hardware = process["environment"].get("hardware") or {}
            gibibytes = number((hardware.get("memory_bytes") or math.nan) / 2**30, 2)
            parts = [
                hardware.get("gpu") or hardware.get("ipu"),
                hardware.get("cpu"),
                hardware.get("cores") and plural(hardware["cores"], "core"),
                hardware.get("memory_bytes") and f"{gibibytes} GiB",
            ]
            described = ", ".join(map(str, filter(None, parts)))
            rows.append(
                {**identity, "hardware": described, "set": hardware.get("instruction_set") or ""}
            )
    table = pd.DataFrame(rows)
    table["commit"] = [
        commit.rstrip("+")[:8] + " with local changes" * commit.endswith("+")
        for commit in table["commit"]
    ]
    forms = {
        "hardware": "{}",
        "set": "instruction set {}",
        "dtype": "{}",
        "threads": "threads {}",
        "allocator": "{} heap",
        "torch": "torch {}",
        "commit": "commit {}",
    }
    lines = {}
    for machine, cells in table.groupby("machine"):
        values = {column: sorted({str(one) for one in cells[column] if one}) for column in forms}
        facts = [forms[name].format(" and ".join(one)) for name, one in values.items() if one]
        if len(values["commit"]) > 2:
            facts[-1] = f"{len(values['commit'])} commits, named in the CSV"
        label = str(machine) or "an unlabelled machine"
        lines[str(machine)] = f"Measured on {label}: {'; '.join(facts)}."
    return lines


def _notes(table: pd.DataFrame, ladders: pd.DataFrame, cut: bool) -> list[str]:
    """What a reader must know before trusting the numbers."""
    processes = table.loc[table["status"] == "ok", "processes"]
    few, notes = int((processes < PROCESSES_FOR_INTERVAL).sum()), []
    if few < len(processes):
        notes.append(
            "Brackets give a ratio's 95 % interval where its two sides took turns, and otherwise "
            "its least and most over all pairs of processes."
        )
    if few:
        notes.append(
            f"Fewer than three processes ran for {few} of {plural(len(processes), 'timed cell')}, "
            "so their ratios have no interval across processes. Their spreads and ties come from "
            "the samples, which understate the noise. Run with repeats=3 before quoting them."
        )
    if noisy := int(table["noisy"].sum()):
        notes.append(
            f"Other work ran on the machine during the timing of {plural(noisy, 'cell')}, "
            "marked noisy."
        )
    if table["run"].nunique() > 1:
        notes.append(
            f"The cells come from {table['run'].nunique()} runs, each cell from the newest that "
            "measured it. Cells of different runs were not interleaved."
        )
    if unlike := sorted({field for fields in table["unlike"] for field in fields}):
        notes.append(
            f"Some cells differ in {', '.join(unlike)}, so there is no ratio between them. Their "
            "workloads name the values. Measure them in one run to compare them."
        )
    if cut:
        notes.append(
            "A sweep over sizes stands in the answers and comparisons by one size: the largest at "
            "which most strategies passed."
        )
    paired = set(ladders["model"]) if len(ladders) else set()
    paired |= set(table.loc[table["strategy"].str.startswith(WITH_KERNELS), "model"])
    if alone := sorted(map(model_title, set(table.loc[table["upstream"], "model"]) - paired)):
        notes.append(
            f"No model of ours did the same work at the same sizes as {', '.join(alone)}, so there "
            "is no ratio against ours there."
        )
    return notes
