"""The site: a few linked pages of static HTML, which open from a file and need no network."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import yaml
from markupsafe import Markup, escape

from forcebench.records import read_records

from . import history, launches, listings, pitfalls
from .answers import answers, place
from .diagnoses import catalogue
from .figures import commits, growth, ratios, write_charts
from .figures.bars import Bars
from .gains import gain_table, leading, prominence
from .identity import EQUAL_SUBJECT
from .names import TARGETS, TASKS, config_name, readable
from .scaling import one_size_per_sweep, scaling_table, sweeps
from .tables import cell_table, winners
from .units import plural
from .upstream import headlines, ladder_table

# Each page's template and file, and its name in the navigation.
PAGES = {
    "index": "Answer",
    "packages": "Packages",
    "strategies": "Strategies",
    "scaling": "Scaling",
    "targets": "Targets",
    "failures": "Failures",
    "cells": "All results",
    "history": "History",
}
_TEMPLATES = Path(__file__).parent / "templates"
_MOST_BARS = 12
Content = dict[str, Any]


def write_pages(
    everything: pd.DataFrame, machines: Mapping[str, str], notes: list[str], site: Path
) -> None:
    """`everything` is diagnosed, and marks with `is_trap` the cells that are no advice.

    A page is left out where the records hold nothing for it.
    """
    evidence, everything = _evidence(everything), readable(everything)
    cells = everything[~everything["is_trap"]]
    reduced = one_size_per_sweep(cells)
    gains = gain_table(reduced)
    for stale in chain((site / "figures").glob("*.svg"), (site / f"{p}.html" for p in PAGES)):
        stale.unlink(missing_ok=True)
    contents: dict[str, Content | None] = {
        "index": {
            "figure": _first_figure(reduced, gains),
            "answers": answers(reduced, gains),
            "machines": [f"{line}{_unmeasured(cells, name)}" for name, line in machines.items()],
            "notes": notes,
            "statuses": everything["status"].tolist(),
            "surprises": int((~everything["as_declared"]).sum()),
        },
        "packages": _packages(reduced, gains, site.parent / "launch"),
        "strategies": _strategies(reduced),
        "scaling": _scaling(cells, site),
        "targets": _targets(cells),
        "failures": _failures(everything, evidence),
        "cells": {
            "cells": everything.to_dict("records"),
            "listing": listings.all_cells(everything),
            "tasks": listings.task_metrics(cells),
        },
        "history": _history(site),
    }
    pages = {name: PAGES[name] for name, content in contents.items() if content}
    for name in pages:
        page = _templates().get_template(f"{name}.html")
        text = page.render(contents[name] or {}, pages=pages, here=name)
        (site / f"{name}.html").write_text(text, encoding="utf-8")
    for name in ("site.css", "site.js"):
        (site / name).write_bytes((_TEMPLATES / name).read_bytes())


@cache
def _templates() -> jinja2.Environment:
    glossary = yaml.safe_load((_TEMPLATES / "glossary.yaml").read_text(encoding="utf-8"))

    def terms(html: str) -> dict[str, str]:
        """Those that a reader can see in this part of a page."""
        text = " ".join(re.sub(r"<[^>]*>", " ", html).split())
        return {t: said for t, said in glossary.items() if re.search(rf"(?<![\w.]){t}s?\b", text)}

    def with_code(text: str) -> Markup:
        return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(text))))

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"terms": terms, "with_code": with_code}
    templates.globals |= {"diagnoses": catalogue(), "plural": plural}
    return templates


def _first_figure(cells: pd.DataFrame, gains: pd.DataFrame) -> Bars | None:
    """The gain over the packages or, where none ran, over eager."""
    if len(gains):
        return ratios.over_packages(leading(gains))
    best = winners(cells[cells.groupby(EQUAL_SUBJECT)["seconds"].transform("count") > 1])
    if len(best := best.dropna(subset="speedup").sort_values("atoms", ascending=False)):
        groups = [rows.drop_duplicates("model") for _, rows in best.groupby(["machine", "task"])]
        return ratios.over_eager(max(groups, key=prominence).head(_MOST_BARS))
    return None


def _unmeasured(cells: pd.DataFrame, machine: str) -> str:
    ran = cells[(cells["machine"] == machine) & (cells["status"] != "unavailable")]
    rows = ran.to_dict("records")
    named = {config_name(row, group) for row in rows for group in ("task", "target")}
    absent = [title for name, title in (TASKS | TARGETS).items() if name not in named]
    return f" Not measured: {', '.join(absent)}." * bool(absent)


def _packages(cells: pd.DataFrame, gains: pd.DataFrame, launch: Path) -> Content | None:
    if gains.empty:
        return None
    # The folder of `make bench-launch` stands beside the suites, and may be of an older format.
    timed = read_records(launch) if any(launch.rglob("*.json")) else []
    ladders, trainers = (
        ladder_table(cells),
        launches.listings(cell_table(timed) if timed else cells),
    )
    work = ["machine", "model", "task", "system", "atoms", "dtype", "threads", "allocator"]
    once = gains.sort_values("rank").drop_duplicates(work).sort_index()
    groups = once.groupby(["suite", "machine", "task", "system", "conditions"], sort=False)
    panels: dict[tuple[str, str], list[Bars]] = {}
    for rows in sorted((rows for _, rows in groups), key=prominence, reverse=True):
        choice = (rows["task"].iloc[0], rows["machine"].iloc[0])
        panels.setdefault(choice, []).append(ratios.over_packages(rows))
    return {
        "panels": panels,
        "trainers": [trainers["launch_steps"], trainers["launch_runs"]],
        "tables": [listings.against_upstream(headlines(ladders)), listings.ladder(ladders)],
    }


def _strategies(cells: pd.DataFrame) -> Content | None:
    panels = []
    subjects = [rivals for _, rivals in cells.groupby(EQUAL_SUBJECT, sort=False) if len(rivals) > 1]
    order = list(dict.fromkeys(zip(cells["model"], cells["task"], strict=True)))
    for rivals in sorted(subjects, key=len, reverse=True):
        rows = rivals.to_dict("records")
        drawings = (ratios.step_time, ratios.memory, ratios.setup, ratios.accuracy)
        choice = (rows[0]["model"], rows[0]["task"], place(rows[0]), rows[0]["workload"])
        panels.append((choice, list(filter(None, (draw(rivals) for draw in drawings))), rows))
    panels.sort(key=lambda panel: order.index(panel[0][:2]))
    return {"panels": panels} if panels else None


def _scaling(cells: pd.DataFrame, site: Path) -> Content | None:
    if (fits := scaling_table(cells)).empty:
        return None
    charts = write_charts(growth.scaling(cells), site / "figures")
    failed = sweeps(cells).query("status != 'ok'").to_dict("records")
    return {"charts": charts, "failed": failed, "listing": listings.scaling(fits)}


def _targets(cells: pd.DataFrame) -> Content | None:
    panels: dict[tuple[str, str, str], list[Bars]] = {}
    for rivals in sorted(_across_targets(cells), key=lambda rows: rows["target"].nunique() == 1):
        if rivals["seconds"].count():
            choice = (rivals["model"].iloc[0], rivals["task"].iloc[0], rivals["machine"].iloc[0])
            panels.setdefault(choice, []).append(ratios.targets(rivals))
    return {"panels": panels} if panels else None


def _across_targets(cells: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Cells that differ in target, or else in threads, and in nothing else but strategy."""
    for _, rivals in cells.groupby("same_but_target", sort=False):
        if rivals["target_config"].nunique() == 1:
            rivals = rivals[rivals.groupby("strategy")["threads"].transform("nunique") > 1]
        elif len(rivals) > _MOST_BARS:
            yield from (rows for _, rows in rivals.groupby("threads"))
            continue
        yield rivals


def _evidence(everything: pd.DataFrame) -> dict[str, listings.Listing]:
    """The pitfalls suite's tables, without the messages that they shorten."""
    traps = everything[everything["suite"] == "pitfalls"]
    if traps.empty and everything["model"].str.startswith("pitfall_").any():
        traps = everything
    sections = {name: pitfalls.section(traps, name) for name in pitfalls.SECTIONS if len(traps)}
    return {name: one.without("error, or message") for name, one in sections.items() if one.rows}


def _failures(everything: pd.DataFrame, evidence: dict[str, listings.Listing]) -> Content | None:
    failed = everything[everything["diagnosis"] != ""].sort_values("as_declared", kind="stable")
    if failed.empty:
        return None
    cells = {name: rows.to_dict("records") for name, rows in failed.groupby("diagnosis")}
    found = [
        (one, cells[name], [evidence.pop(key) for key in one.evidence if key in evidence])
        for name, one in catalogue().items()
        if name in cells
    ]
    found.sort(key=lambda entry: entry[1][0]["as_declared"])
    return {"found": found, "others": list(evidence.values())}


def _history(site: Path) -> Content | None:
    series = history.read_history(site.parent / "asv", site / "asv")
    has_asv_site = (site / "asv/index.html").exists()
    if not series and not has_asv_site:
        return None
    drawn = (commits.history(rows) for one in series for _, rows in one.groupby("model"))
    return {
        "charts": write_charts(drawn, site / "figures"),
        "tables": list(map(history.listing, series)),
        "has_asv_site": has_asv_site,
    }
