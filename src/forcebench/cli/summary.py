"""The closing table, the cells that failed, and the fastest right strategies."""

import math
from collections.abc import Callable, Mapping, Sequence
from shlex import quote
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from forcebench.errors import InputError
from forcebench.records import is_measurement
from forcebench.runner.listing import print_table
from forcebench.runner.progress import milliseconds, status_text
from forcebench.runner.schedule import Measured
from forcebench.systems.workload import described

Row = Mapping[Any, Any]

_COLUMNS = ("ms/step", "atoms/s", "vs eager", "peak MB", "set-up s", "error")


def conclude(results: Sequence[Measured], console: Console) -> int:
    """Print the summary and return the exit status. A worker's refusal is raised last."""
    from forcebench.analysis import dynamics
    from forcebench.analysis.tables import cell_table, winners

    records = [record for result in results for record in result.records()]
    if records:
        table = cell_table(records)
        for (task, workload), rows in table.groupby(["task", "workload"], sort=False):
            console.print()
            console.print(f"{task} on {workload}", style="bold")
            console.print(_table(rows.to_dict("records")), soft_wrap=False)
        for listing in (one for one in dynamics.listings(table).values() if one.rows):
            console.print(f"\n{listing.title}", style="bold")
            print_table(listing.header, listing.rows, console)
        if table["noisy"].any():
            console.print(
                "\nOther work ran while the noisy cells were timed; resume=false measures again"
            )
        if unlike := sorted({field for fields in table["unlike"] for field in fields}):
            console.print(f"\nNo ratio is taken between cells that differ in {', '.join(unlike)}")
        _print_targets(records, console)
        _print_failures(results, console)
        _print_profiles(results, console)
        _print_winners(table.to_dict("records"), winners(table).to_dict("records"), console)
    for result in results:
        if result.refusal:
            raise InputError(f"{result.cell.name}: {result.refusal}")
    return int(any(record["status"] != record["expected"] for record in records))


def _table(rows: Sequence[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    table.add_column(overflow="fold")
    for heading in _COLUMNS:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("status", overflow="fold")
    for model in dict.fromkeys(row["model"] for row in rows):
        table.add_row(Text(model, "bold"))
        for row in (row for row in rows if row["model"] == model):
            cold = not math.isnan(row["setup_cold_seconds"])
            table.add_row(
                Text(f"  {row['strategy']}"),
                _shown(row["seconds"], milliseconds),
                _shown(row["atoms_per_second"], "{:,.0f}".format),
                _shown(row["speedup"], "{:.2f}×".format),
                _shown(row["peak_bytes"] / 1e6, "{:,.1f}".format),
                _shown(row[f"setup_{'cold' if cold else 'warm'}_seconds"], "{:.1f}".format),
                _shown(row["error"], "{:.1e}".format),
                status_text(row["status"], row["as_declared"]) + ", noisy" * row["noisy"],
            )
    return table


def _shown(value: float, form: Callable[[float], str]) -> str:
    return "-" if math.isnan(value) else form(value)


def _print_targets(records: Sequence[Row], console: Console) -> None:
    lines = []
    for record in records:
        if record["cell"]["task"] == "train_loop":
            system = record["config"]["system"]
            keys = dict(record["environment"].get("labels") or {})
            keys.pop("stress", None)
            targets = described(keys) + ("" if keys else ", so its targets were made up")
            lines.append(f"train_loop on {system.get('path', system['name'])} had {targets}")
    if lines:
        console.print("", *dict.fromkeys(lines), sep="\n")


def _print_failures(results: Sequence[Measured], console: Console) -> None:
    declared, surprises = [], []
    for result in results:
        for path, record in list(zip(result.paths, result.records(), strict=False))[-1:]:
            line = f"  {result.cell.name}: {record['status']}"
            line += f": {record['reason']}" if record["reason"] else ""
            if record["status"] != record["expected"]:
                line += (
                    f"\n    declared: {result.cell.declared.under(record['environment']).required}"
                )
            if (log := path.with_suffix(".log")).exists():
                line += f"\n    log: {log}"
            if record["status"] not in ("ok", record["expected"]) and is_measurement(record):
                line += f"\n    for a bug report: forcebench repro {quote(str(path))} --out bug.py"
            if record["status"] != record["expected"]:
                surprises.append(line)
            elif record["status"] != "ok":
                declared.append(line)
    for title, lines in (("Failed as declared", declared), ("Not as declared", surprises)):
        if lines:
            console.print(f"\n{title}", style="bold red" if lines is surprises else "bold")
            console.print("\n".join(lines))


def _print_profiles(results: Sequence[Measured], console: Console) -> None:
    lines = []
    for result in results:
        for path in result.paths[-1:] if result.cell.config["profile"] else ():
            summary = path.parents[1] / "profiles" / path.stem / "summary.txt"
            found = summary if summary.exists() else "none, since no step ran in the worker"
            lines.append(f"  {result.cell.name}: {found}")
    if lines:
        console.print("\nProfiles", style="bold")
        console.print("\n".join(lines))


def _print_winners(rows: Sequence[Row], winners: Sequence[Row], console: Console) -> None:
    def subject(row: Row) -> str:
        return f"{row['model']}, {row['task']}, {row['workload']}"

    best = {subject(row): row for row in winners}
    console.print("\nFastest right strategy", style="bold")
    for name in dict.fromkeys(map(subject, rows)):
        if not (row := best.get(name)):
            console.print(f"  {name}: none passed")
            continue
        notes = [f"{milliseconds(row['seconds'])} ms"]
        if row["strategy"] != "eager" and not math.isnan(row["speedup"]):
            notes.append(f"{row['speedup']:.2f}× eager")
        if row["ties"]:
            notes.append(f"tied with {' and '.join(row['ties'])}")
        strategy = Text(row["strategy"], "bold green")
        console.print(Text.assemble(f"  {name}: ", strategy, f" ({', '.join(notes)})"))
