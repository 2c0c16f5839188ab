from types import SimpleNamespace

import pytest

from forcebench.regressions.project import Project
from forcebench.regressions.series import joined_series, last_series

CELL = dict.fromkeys(["model", "strategy", "task", "system", "target", "dtype"], "one")
FOUND = {
    "processor": "AuthenticAMD-25-1",
    "code": "a",
    "workload": "w",
    "variables": {},
    "sources": {"mypot": "1"},
    "packages": {"e3nn": "0.4.4", "mypot": "1.0"},
}


@pytest.fixture
def series(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CONFIGS", "")
    project = Project(SimpleNamespace(benchmark_dir=str(tmp_path)))
    (tmp_path / "mypot-1.0.dist-info").mkdir()
    (tmp_path / "mypot-1.0.dist-info/METADATA").write_text("Name: mypot\nVersion: 1.0\n")

    def joined(**changes):
        setting = project.setting({"cell": CELL, "environment": FOUND | changes}, tmp_path)
        return joined_series(tmp_path, {"cell": setting}, project.unlike)

    return joined


def test_a_commits_own_changes_keep_the_series(series):
    later = {"sources": {"mypot": "2"}, "packages": {"mypot": "2.0", "tqdm": "4"}}
    assert series() == series(**later) != series(packages={"tqdm": "5"})


@pytest.mark.parametrize(
    "change",
    [
        {"processor": "AuthenticAMD-26-2"},
        {"packages": {"e3nn": "0.5.0"}},
        {"variables": {"OMP_PROC_BIND": "1"}},
        {"workload": "other"},
        {"code": "another forcebench"},
    ],
)
def test_any_other_change_starts_one_and_going_back_finds_the_old(series, tmp_path, change):
    first = series()
    assert first != series(**change) == last_series(tmp_path)
    assert series() == first == last_series(tmp_path)
