import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from forcebench.records import read_records
from forcebench.regressions.commits import Commit
from forcebench.regressions.comparison import compared
from forcebench.regressions.project import Project

PUBLISHED = Path(__file__).parents[2] / "results/cpu"


def test_two_commits_have_a_ratio_only_for_like_work(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CONFIGS", "")
    project = Project(SimpleNamespace(benchmark_dir=str(tmp_path)))
    base, head = (Commit(project, tmp_path / name, "", tmp_path) for name in ("base", "head"))
    record = next(one for one in read_records(PUBLISHED) if one["status"] == "ok")
    for name, change in {"like": {"sources": {"mypot": "2"}}, "unlike": {"workload": "2"}}.items():
        before, after = (json.loads(json.dumps(record)) for _ in range(2))
        before["environment"] |= {"sources": {"mypot": "1"}}
        after["environment"] |= change
        base.records[name], head.records[name] = [before], [after]
    ratios = compared(project, base, head)
    assert list(ratios) == list(base.records) == ["like"]
    assert ratios["like"][0] == pytest.approx(1)
    assert base.notes == ["base: unlike: not compared, as the commits differ in workload"]
