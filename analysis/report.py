"""The results page: static HTML with its figures, and the main tables as Markdown."""

import math
from pathlib import Path

import jinja2
import pandas as pd

from forcebench.errors import InputError
from forcebench.records import Record, read_records

from . import listings
from .figures import write_figures
from .identity import newest_cells
from .scaling import one_size_per_sweep, scaling_table
from .tables import PROCESSES_FOR_INTERVAL, cell_table, winners
from .units import number, plural
from .upstream import headlines, ladder_table


def write_report(directory: str | Path) -> Path:
    """Write `index.html`, `summary.md` and `figures/` in `directory/site`; return the page."""
    records = read_records(directory)
    if not records:
        raise InputError(f"{Path(directory) / 'records'} holds no records to report")
    site = Path(directory) / "site"
    try:
        _write_site(records, site)
    except OSError as error:
        raise InputError(f"cannot write the report in {site}: {error}") from error
    return site / "index.html"


def _write_site(records: list[Record], site: Path) -> None:
    table = cell_table(records)
    ladders, reduced = ladder_table(table), one_size_per_sweep(table)
    answer, failures = listings.answer(winners(reduced)), listings.failures(table)
    headline = listings.against_upstream(headlines(ladders))
    details = [
        listings.ladder(ladders),
        listings.scaling(scaling_table(table)),
        *listings.task_metrics(table),
    ]
    facts = _machines(records)
    notes = _notes(table, ladders, cut=len(reduced) < len(table))

    charts = write_figures(table, site / "figures")
    for file in (site / "figures").glob("*.svg"):
        if file.name not in charts:
            file.unlink()
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("index.html").render(
        facts=facts,
        notes=notes,
        answer=answer,
        headline=headline,
        charts=charts,
        details=details,
        failures=failures,
        cells=listings.all_cells(table),
        passed=int((table["status"] == "ok").sum()),
        surprises=int((~table["as_declared"]).sum()),
    )
    (site / "index.html").write_text(page, encoding="utf-8")

    summary = [
        "# forcebench results\n",
        *(f"{listings.markdown_text(line)}\n" for line in [*facts, *notes]),
        *(one.markdown() for one in [answer, headline, *details, failures] if one.rows),
    ]
    (site / "summary.md").write_text("\n".join(summary), encoding="utf-8")


def _machines(records: list[Record]) -> list[str]:
    """A line for each machine: its hardware, and the settings of the cells that are shown."""
    rows = []
    for identity, processes in newest_cells(records):
        for process in processes:
            hardware = process["environment"].get("hardware") or {}
            gibibytes = number((hardware.get("memory_bytes") or math.nan) / 2**30, 2)
            parts = [
                hardware.get("gpu") or hardware.get("ipu"),
                hardware.get("cpu"),
                hardware.get("instruction_set"),
                hardware.get("cores") and plural(hardware["cores"], "core"),
                hardware.get("memory_bytes") and f"{gibibytes} GiB",
            ]
            rows.append({**identity, "hardware": ", ".join(map(str, filter(None, parts)))})
    table = pd.DataFrame(rows)
    table["commit"] = [
        commit.rstrip("+")[:8] + " with local changes" * commit.endswith("+")
        for commit in table["commit"]
    ]
    forms = {
        "hardware": "{}",
        "dtype": "{}",
        "threads": "threads {}",
        "allocator": "{} heap",
        "torch": "torch {}",
        "commit": "commit {}",
    }
    lines = []
    for machine, cells in table.groupby("machine"):
        values = {column: sorted({str(one) for one in cells[column] if one}) for column in forms}
        facts = [forms[name].format(" and ".join(one)) for name, one in values.items() if one]
        lines.append(f"Measured on {str(machine) or 'an unlabelled machine'}: {'; '.join(facts)}.")
    return lines


def _notes(table: pd.DataFrame, ladders: pd.DataFrame, cut: bool) -> list[str]:
    """What a reader must know before trusting the numbers."""
    processes = table.loc[table["status"] == "ok", "processes"]
    few, notes = int((processes < PROCESSES_FOR_INTERVAL).sum()), []
    if few < len(processes):
        notes.append("Brackets give the least and the most of a ratio over all pairs of processes.")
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
    if cut:
        notes.append(
            "A sweep over sizes stands in the first table, and in the speed-up and memory figures, "
            "by one size: the largest at which most strategies passed."
        )
    paired = set(ladders["model"]) if len(ladders) else set()
    if alone := sorted(set(table.loc[table["upstream"], "model"]) - paired):
        notes.append(
            f"No model of ours did the same work at the same sizes as {', '.join(alone)}, so there "
            "is no ratio against ours there."
        )
    return notes
