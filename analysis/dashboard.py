"""The site: a few linked pages of static HTML, which open from a file and need no network."""

import re
import shutil
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import yaml
from markupsafe import Markup, escape

from forcebench.core.installation import checkout
from forcebench.records import read_records

from . import asv_site, dynamics, history, launches, listings, pitfalls
from .answers import SIMULATION, answers, place
from .diagnoses import catalogue
from .figures import commits, growth, ratios, write_charts
from .figures.bars import Bars
from .gains import gain_table, leading, prominence
from .identity import EQUAL_SUBJECT
from .manual import manual_pages
from .names import FAMILIES, TARGETS, TASKS, readable
from .published import Published
from .scaling import one_size_per_sweep, scaling_table, sweeps
from .tables import cell_table, winners
from .units import plural
from .upstream import accelerated_table, headlines, ladder_table

# Each page's template and file, and its name in the navigation.
PAGES = {
    "index": "Answer",
    "simulation": "Simulation",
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


def write_pages(everything: pd.DataFrame, notes: list[str], site: Path) -> None:
    """`everything` is diagnosed, and marks with `is_trap` the cells that are no advice.

    A page is left out where the records hold nothing for it.
    """
    for stale in chain((site / "figures").glob("*.svg"), (site / f"{p}.html" for p in PAGES)):
        stale.unlink(missing_ok=True)
    contents = _about_cells(everything, notes, site) if len(everything) else {}
    contents["history"] = _history(site)
    pages = {name: PAGES[name] for name in PAGES if contents.get(name)}
    manual = _manual(site)
    pages |= {"manual/README": "Manual"} if manual else {}

    def write(file: str, template: str, here: str, title: str, **content: Any) -> None:
        page = _templates().get_template(f"{template}.html")
        titles = {name: title for name, title, _ in manual}
        shared = {"pages": pages, "manual": titles, "up": "../" * file.count("/")}
        text = page.render(content | shared, here=here, title=title)
        (site / f"{file}.html").write_text(text, encoding="utf-8")

    for name, content in contents.items():
        if content:
            write(name, name, name, PAGES[name], **content)
    for name, title, html in manual:
        write(f"manual/{name}", "manual", "manual/README", title, html=html)
    if "index" not in pages:
        shutil.copyfile(site / "history.html", site / "index.html")
    for name in ("site.css", "site.js"):
        shutil.copyfile(_TEMPLATES / name, site / name)


def _about_cells(
    everything: pd.DataFrame, notes: list[str], site: Path
) -> dict[str, Content | None]:
    evidence, everything = _evidence(everything), readable(everything)
    cells = everything[~everything["is_trap"]]
    reduced = one_size_per_sweep(cells)
    gains = gain_table(reduced)
    # The folder of `make bench-launch` stands beside the suites, and may be of an older format.
    launch = site.parent / "launch"
    trainers = cell_table(read_records(launch)) if any(launch.rglob("*.json")) else cells
    timed = trainers.query("status == 'ok' and `task.name` == 'trainer' and strategy != 'eager'")
    launched = {FAMILIES[family].package for family in timed["family"]} if len(gains) else set()
    return {
        "index": {
            "figure": _first_figure(reduced, gains),
            "answers": answers(reduced, gains),
            "timed_trainers": launched,
            "notes": [*notes, *_unmeasured(everything, trainers)],
            "statuses": everything["status"].tolist(),
            "surprises": int((~everything["as_declared"]).sum()),
        },
        "simulation": _simulation(reduced, gains, dynamics.listings(cells)),
        "packages": _packages(reduced, gains, trainers, launched),
        "strategies": _strategies(reduced),
        "scaling": _scaling(cells, site),
        "targets": _targets(cells),
        "failures": _failures(everything, evidence),
        "cells": {
            "cells": everything.to_dict("records"),
            "listing": listings.all_cells(everything, error_title="worst error"),
            "tasks": listings.task_metrics(cells),
        },
    }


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
    templates.filters |= {
        "terms": terms,
        "with_code": with_code,
        "worst_error": listings.worst_error,
    }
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


def _unmeasured(*tables: pd.DataFrame) -> list[str]:
    ran = pd.concat(table.query("status != 'unavailable'") for table in tables)
    named = {*ran["task.name"], *ran["target.name"]}
    absent = [title for name, title in (TASKS | TARGETS).items() if name not in named]
    return [f"These pages have no cell of: {', '.join(absent)}."] * bool(absent)


def _simulation(
    cells: pd.DataFrame, gains: pd.DataFrame, tables: dict[str, listings.Listing]
) -> Content | None:
    cells, gains = (one[one["task.name"].isin(SIMULATION)] for one in (cells, gains))
    if not cells["seconds"].count():
        return None
    parts = ([one[one["task.name"] == task] for one in (cells, gains)] for task in SIMULATION)
    figures = (_first_figure(some, gained) for some, gained in parts if some["seconds"].count())
    return {
        "figure": next(filter(None, figures), None),
        "answers": answers(cells, gains, simulates=True),
        "tables": list(tables.values()),
    }


def _packages(
    cells: pd.DataFrame, gains: pd.DataFrame, trainers: pd.DataFrame, launched: set[str]
) -> Content | None:
    if gains.empty:
        return None
    ladders, launch_tables = ladder_table(cells), launches.listings(trainers)
    work = ["machine", "model", "task", "system", "atoms", "dtype", "threads", "allocator"]
    once = gains.sort_values("rank").drop_duplicates(work).sort_index()
    groups = once.groupby(["suite", "machine", "task", "system", "conditions"], sort=False)
    panels: dict[tuple[str, str], list[Bars]] = {}
    for rows in sorted((rows for _, rows in groups), key=prominence, reverse=True):
        choice = (rows["task"].iloc[0], rows["machine"].iloc[0])
        panels.setdefault(choice, []).append(ratios.over_packages(rows))
    return {
        "panels": panels,
        "trainers": [launch_tables[f"launch_{name}"] for name in ("steps", "runs", "errors")],
        "untimed": sorted({one.package for one in FAMILIES.values() if one.trainer} - launched),
        "accelerated": listings.accelerated(accelerated_table(cells)),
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
    shutil.rmtree(site / "asv", ignore_errors=True)
    if (rows := history.read_history(folder := site.parent / "asv")).empty:
        return None
    repository = rows["repository"].iloc[0]
    drawn = (commits.history(one) for _, one in rows.groupby([*history.SERIES, "model"]))
    return {
        "charts": write_charts(drawn, site / "figures"),
        "commits": history.commits(rows),
        "has_asv_site": repository and asv_site.publish(folder, repository, site / "asv"),
    }


def _manual(site: Path) -> list[tuple[str, str, str]]:
    """An installed copy has no docs. Only the published site has the records of the long tables."""
    shutil.rmtree(site / "manual", ignore_errors=True)
    if not (root := checkout()):
        return []
    shutil.copytree(root / "docs/figures", site / "manual/figures")
    published = Published(site.parent) if site.parent.resolve() == root / "results" else None
    parts: Any = _templates().get_template("parts.html").module

    def table(name: str, title: str, note: str) -> str:
        return str(parts.table(published.table(name), title=title, note=note)) if published else ""

    return list(manual_pages(root, table))
