import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from forcebench.analysis.commands import command
from forcebench.analysis.report import write_report
from forcebench.errors import InputError
from forcebench.records import blank_record, read_records, write_json
from forcebench.runner.cells import plan
from forcebench.runner.overrides import parse_jobs


def report(folder, records):
    (folder / "records").mkdir(exist_ok=True)
    for number, record in enumerate(records):
        (folder / "records" / f"{number}.json").write_text(json.dumps(record))
    page = write_report(folder)
    assert page == folder / "site" / "index.html"
    pages = [page, *sorted(set(page.parent.glob("*.html")) - {page})]
    text = "".join(one.read_text(encoding="utf-8") for one in pages)
    return text, (page.parent / "summary.md").read_text(encoding="utf-8")


def test_the_summary_has_the_tables_and_every_link_leads_into_the_folder(
    tmp_path, processes, record
):
    records = processes("eager", [0.9, 1, 1.2]) + processes("custom_op", [0.2, 0.25, 0.3])
    records += processes("eager", [2, 2, 2], model="upstream_mace", overhead_seconds=[0.5])
    records += processes("eager", [1, 1, 1], task="md", metrics={"ns_per_day": 0.0432})
    records.append(record("compile_naive", status="error", expected="error", reason="no backward"))
    page, summary = report(tmp_path, records)

    assert "Test CPU" in page
    assert "| mace | forces | custom_op | 4.00× (3.0 to 6.0) |" in summary
    assert "| custom_op | 6.00× (5.0 to 7.5) | faster | upstream_mace, eager |" in summary
    assert "| water, 192 atoms | 1,500 | 1,500 | 1,000 | 250 | error |" in summary
    assert "| mace | eager | water, 192 atoms | ok | 0.0432 | 0 |" in summary
    assert "| error | yes | no backward |" in summary
    assert "no interval" not in page
    for link in set(re.findall(r'(?:src|href)="([^"]*)"', page)) - {"data:,"}:
        file, _, anchor = link.partition("#")
        target = (tmp_path / "site" / (file or "failures.html")).read_text(encoding="utf-8")
        assert not anchor or f'id="{anchor}"' in target
    for manual in (tmp_path / "site/manual").glob("*.html"):
        for link in re.findall(r'(?:src|href)="(?!http|data:)([^"]*)"', manual.read_text("utf-8")):
            file, _, anchor = link.partition("#")
            target = (manual.parent / (file or manual.name)).read_text(encoding="utf-8")
            assert not anchor or f'id="{anchor}"' in target, (manual.name, link)
    assert "manual/strategies.html" in page


def test_names_and_reasons_stay_text(tmp_path, record):
    name, reason = "<b>$x^$", "<script>alert(1)</script> a|b\nnext"
    odd = {"model": name, "task": "../up"}
    records = [record(**odd), record("compile", status="error", reason=reason, **odd)]
    page, summary = report(tmp_path, records)
    assert "<script>" not in page and name not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in page
    assert r"| no: expected ok | \<script\>alert(1)\</script\> a\|b next |" in summary
    assert "no interval across processes" in page


def test_a_run_in_which_no_worker_reported_still_has_a_page(tmp_path, record):
    (stale := tmp_path / "site/figures/speedup-forces.svg").parent.mkdir(parents=True)
    stale.touch()
    (tmp_path / "site/scaling.html").touch()
    bare = blank_record() | {"schema": 1, "status": "unavailable", "reason": "run make peers"}
    cells = [record(model=model)["cell"] for model in ("mace", "upstream_mace")]
    page, _ = report(tmp_path, [bare | {"cell": cell} for cell in cells])
    assert "No strategy passed" in page and "run make peers" in page
    assert not stale.exists()
    pages = {file.stem for file in (tmp_path / "site").glob("*.html")}
    assert pages == {"index", "failures", "cells"}


def test_a_pitfall_shows_its_working_form_and_gives_no_advice(tmp_path, record):
    trap = {"model": "tensornet_small", "task": "train"}
    failed = record("compile_naive", status="error", reason="double backward", **trap)
    write_json(tmp_path / "pitfalls/records/failed.json", failed)
    write_json(tmp_path / "pitfalls/records/cured.json", record("compile", **trap))
    write_json(tmp_path / "study/records/mace.json", record())
    page = write_report(tmp_path)
    assert "TensorNet" not in page.read_text(encoding="utf-8")
    assert '"strategy">compile</td>' in (page.parent / "failures.html").read_text(encoding="utf-8")


def test_a_recipe_shows_its_failure_and_gives_no_advice(tmp_path, record):
    failed = record("compile_naive", model="schnet", status="error", reason="double backward")
    write_json(tmp_path / "recipes/records/failed.json", failed)
    write_json(tmp_path / "recipes/records/passed.json", record("compile", model="schnet"))
    write_json(tmp_path / "study/records/mace.json", record())
    page = write_report(tmp_path)
    assert "SchNet" not in page.read_text(encoding="utf-8")
    assert "SchNet" in (page.parent / "failures.html").read_text(encoding="utf-8")


def test_the_csv_holds_no_formula(tmp_path, record):
    report(tmp_path, [record(model="=cmd()", status="error", reason='@SUM(1), "x"\ny')])
    with (tmp_path / "site/cells.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["model"], row["reason"]) == ("'=cmd()", '\'@SUM(1), "x"\ny')


def test_no_ratio_spans_two_suites_or_two_machines(tmp_path, processes):
    elsewhere = processes("compile", [1, 1, 1], environment={"machine": "laptop"})
    suites = {
        "a": processes("eager", [7, 7, 7]) + elsewhere,
        "b": processes("custom_op", [1, 1, 1]),
    }
    for name, records in suites.items():
        for number, one in enumerate(records):
            write_json(tmp_path / name / f"records/{number}.json", one)
    page = write_report(tmp_path)
    assert not any("7.00×" in one.read_text() for one in page.parent.glob("*.html"))
    assert page.read_text().count("Measured on") == 2


@pytest.mark.parametrize("suite", ["pitfalls", "targets", "scaling"])
def test_a_cell_s_command_gives_its_config(suite):
    for record in read_records(Path(__file__).parents[2] / "results" / suite):
        (cell,) = plan(parse_jobs(shlex.split(command(record))[2:]))
        for group in ("model", "strategy", "task", "system", "target"):
            assert record["config"][group].items() <= cell.config[group].items()


def test_an_empty_folder_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="no records"):
        write_report(tmp_path)
    with pytest.raises(InputError, match="no records"):
        report(tmp_path, [])
    assert not (tmp_path / "site").exists()


def test_a_site_that_cannot_be_written_is_bad_input(tmp_path, record):
    (tmp_path / "site").touch()
    with pytest.raises(InputError, match="cannot write the report"):
        report(tmp_path, [record()])


def test_tables_load_no_matplotlib_and_the_report_no_torch():
    script = (
        "import sys, forcebench.analysis.tables; assert 'matplotlib' not in sys.modules;"
        "import forcebench.analysis.report; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
