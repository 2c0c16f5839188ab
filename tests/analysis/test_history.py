import json
import math

from forcebench.analysis.history import listing, read_history
from forcebench.analysis.report import write_report
from forcebench.records import write_json

CELLS = ["'mace/eager/train/water'", "'<b>/compile/train/water'"]


def store(folder, commit, date, times, machine="desk"):
    results = {
        "cells.Watched.track_relative_time": [times, [CELLS]],
        "cells.Watched.track_memory": [[2e6, 3e6], [CELLS]],
    }
    content = {"commit_hash": commit * 40, "date": date, "env_name": "commit", "results": results}
    content |= {"params": {"machine": machine}, "result_columns": ["result", "params"]}
    (folder / machine).mkdir(parents=True, exist_ok=True)
    (folder / machine / f"{commit * 8}-commit.json").write_text(json.dumps(content))


def test_commits_stand_in_gits_order_and_machines_apart(tmp_path, caplog):
    store(tmp_path, "a", 2000, [1.5, None])
    store(tmp_path, "b", 1000, [math.nan, 4.0])
    store(tmp_path, "c", 3000, None, machine="laptop")
    (tmp_path / "desk/dddddddd-commit.json").write_text('{"results": 3}')
    desk, laptop = map(listing, read_history(tmp_path))
    assert desk.header == ["cell", "aaaaaaaa", "bbbbbbbb"]
    assert [row[1:] for row in desk.rows] == [
        ["failed", "4.00, 3.00 MB"],
        ["1.50, 2.00 MB", "-, 2.00 MB"],
    ]
    assert [row[1:] for row in laptop.rows] == [["failed"]] * 2
    assert "dddddddd-commit.json" in caplog.text

    write_json(tmp_path / "index.json", {"revision_to_hash": {"9": "a" * 40, "10": "b" * 40}})
    assert listing(read_history(tmp_path, tmp_path)[0]).header[1:] == ["bbbbbbbb", "aaaaaaaa"]


def test_the_page_shows_history_and_names_each_folders_machine(tmp_path, record):
    for machine in ("desk", "laptop"):
        for strategy in ("eager", "compile"):
            one = record(strategy, environment={"machine": machine})
            write_json(tmp_path / machine / f"records/{strategy}.json", one)
    store(tmp_path / "asv", "a", 1000, [1.5, 2.0])
    site = write_report(tmp_path).parent
    page = (site / "history.html").read_text(encoding="utf-8")
    assert "figures/history-mace-desk-commit.svg" in page and "1.50, 2.00 MB" in page
    assert "<b>" not in page and "asv/index.html" not in page
    assert "fixed work that is timed after each step" in page
    bars = (site / "strategies.html").read_text(encoding="utf-8")
    assert "on desk" in bars and "on laptop" in bars
