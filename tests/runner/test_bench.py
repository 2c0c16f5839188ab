import json
import math
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from forcebench.analysis import report
from forcebench.cli import bench

ROOT = Path(__file__).parents[2]


@pytest.fixture
def project(worker, monkeypatch):
    """A repository with the real benchmarks, whose smoke suite runs on the scripted worker."""
    shutil.copytree(ROOT / "benchmarks", "benchmarks")
    shutil.copy(ROOT / "asv.conf.json", ".")
    suite = yaml.safe_load((ROOT / "configs/suite/smoke.yaml").read_text())
    suite["overrides"] = {"python": str(worker.python)}
    Path("configs/suite").mkdir(parents=True)
    Path("configs/suite/smoke.yaml").write_text(yaml.safe_dump(suite))
    monkeypatch.setenv("HOME", str(worker.folder))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    monkeypatch.setattr(bench, "revision", lambda: ("HEAD", False))
    return ["suite=smoke", "task=forces", *worker.arguments[:2]]


def history(benchmark):
    """asv's stored columns for one benchmark, by the strategy of each forces cell."""
    (path,) = Path("results/local/asv").glob("*/*-existing*.json")
    stored = json.loads(path.read_text())
    assert stored["env_name"].endswith(f"-torch{version('torch')}")
    assert stored["params"]["torch"] == version("torch")
    row = stored["results"][f"cells.Cells.track_{benchmark}"]
    columns = dict(zip(stored["result_columns"], row, strict=False))
    cells = [name.split("/") for name in columns["params"][0]]
    return {
        column: {cell[1]: v for cell, v in zip(cells, values, strict=True) if cell[2] == "forces"}
        for column, values in columns.items()
        if column in ("result", "samples", "stats_q_25")
    }


def test_asv_measures_each_process_once_and_stores_its_samples(worker, project, monkeypatch, capfd):
    monkeypatch.setattr(report, "write_report", lambda out: f"page of {out.name}")
    worker.does("if strategy == 'compile': result.update(status='wrong', reason='zero forces')")
    assert bench.bench([*project, "repeats=2"]) == 1

    order = ["eager", "custom_op", "compile", "custom_op", "eager"]
    assert [call["strategy"] for call in worker.calls] == order
    time = history("time")
    assert time["samples"]["eager"] == pytest.approx([0.004, 0.0044, 0.0048] * 2)
    assert time["stats_q_25"]["eager"] < time["result"]["eager"] == pytest.approx(0.0044)
    assert history("memory")["result"] == {"eager": 1000, "custom_op": 1000, "compile": None}
    assert history("error")["result"]["eager"] == 1e-5
    shown = capfd.readouterr().out
    for text in ("[5/5]", "Fastest right strategy", "page of out"):
        assert text in shown


@pytest.mark.parametrize("flags", [[], ["-m"]])
def test_a_list_of_values_keeps_those_cells(worker, project, monkeypatch, flags):
    monkeypatch.setattr(report, "write_report", lambda out: out)
    assert bench.bench([*flags, *project, "strategy=eager,compile"]) == 0
    assert [call["strategy"] for call in worker.calls] == ["eager", "compile"]


def test_plain_asv_measures_only_the_selected_cell_and_only_once(worker, project):
    asv = [sys.executable, "-m", "asv"]
    subprocess.run([*asv, "machine", "--yes"], check=True)
    subprocess.run([*asv, "run", "--set-commit-hash", "HEAD", "-b", "eager/forces"], check=True)
    assert len(worker.calls) == 1
    assert history("memory")["result"]["eager"] == 1000
    assert math.isnan(history("memory")["result"]["compile"])
