import json
import math

from forcebench.analysis.history import commits, read_history
from forcebench.analysis.report import write_report
from forcebench.records import write_json


def test_commits_stand_in_gits_order_with_their_changes(repository):
    newest, slower, oldest = commits(read_history(repository / ".asv/results/asv"))
    assert [(one.subject, one.date) for one in (oldest, slower, newest)] == [
        ("Start", "2026-03-03"),
        ("Use <b>loops</b>", "2026-03-02"),
        ("Detach", "2026-03-01"),
    ]
    small, large = (f"custom, eager, train, model.channels={n}" for n in (16, 64))
    assert (oldest.worse, slower.worse) == ([], [f"{small}: 2.00× the time"])
    assert (newest.worse, newest.better) == ([f"{large}: failed"], [f"{small}: 0.50× the time"])


def test_a_user_s_history_needs_no_records_and_asv_s_pages_lead_back(repository):
    site = write_report(repository / ".asv/results").parent
    page = (site / "index.html").read_text(encoding="utf-8")
    assert "Use &lt;b&gt;loops" in page and "figures/history-custom-desk-commit.svg" in page
    index = json.loads((site / "asv/index.json").read_text())
    assert set(index["benchmarks"]) == {
        f"cells.Watched.track_{name}" for name in ("memory", "relative_time")
    }
    assert (site / "asv" / index["project_url"]).exists()
    for commit in index["revision_to_hash"].values():
        file, anchor = (index["show_commit_url"] + commit[: index["hash_length"]]).split("#")
        assert f'id="{anchor}"' in (site / "asv" / file).read_text(encoding="utf-8")
    assert "Back to the history" in (site / "asv/index.html").read_text()


def test_without_git_dates_give_the_order_and_machines_stay_apart(tmp_path, store, record, caplog):
    folder = tmp_path / "asv"
    store(folder, "a" * 40, 2, [1.5, None])
    store(folder, "b" * 40, 1, [math.nan, 4.0])
    store(folder, "c" * 40, 3, [9.0, 9.0], machine="laptop")
    (folder / "desk/dddddddd-commit.json").write_text('{"results": 3}')
    found = commits(read_history(folder))
    assert [(one.hash[0], len(one.worse)) for one in found] == [("c", 0), ("a", 1), ("b", 0)]
    assert "dddddddd-commit.json" in caplog.text

    for machine in ("desk", "laptop"):
        for strategy in ("eager", "compile"):
            one = record(strategy, environment={"machine": machine})
            write_json(tmp_path / machine / f"records/{strategy}.json", one)
    site = write_report(tmp_path).parent
    page = (site / "history.html").read_text(encoding="utf-8")
    assert "On laptop, commit" in page and "asv/index.html" not in page
    assert "fixed work that is timed after each step" in page
    bars = (site / "strategies.html").read_text(encoding="utf-8")
    assert "on desk" in bars and "on laptop" in bars
