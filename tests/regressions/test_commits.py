"""The real asv on scratch commits of this project, whose worker only makes numbers up."""

import json
import shutil
from pathlib import Path

import pytest
from repositories import Repository

from forcebench.analysis.history import read_history
from forcebench.records import read_records

ROOT = Path(__file__).parents[2]
WORKER = """
import json, os, pathlib, sys
import forcebench.models
job = json.loads(pathlib.Path(sys.argv[1]).read_text())
calls, commit = pathlib.Path(os.environ["CALLS"]), os.environ["ASV_COMMIT"]
step, peak, error, status = 0.01, 1000, 1e-6, "ok"
{change}
with calls.open("a") as log:
    print(commit, os.environ["FORCEBENCH_CACHE"], forcebench.models.__file__, file=log)
seconds, machine = [], []
with open(job["turns"]["go"], "rb", 0) as go, open(job["turns"]["done"], "wb", 0) as done:
    done.write(b"\\n")
    while go.read(1) == b"1":
        machine.append(1 + len(seconds) % 3)
        seconds.append(step * machine[-1])
        done.write(b"%f\\n" % seconds[-1])
result = dict(
    status=status, reason="as scripted", peak_bytes=peak, errors=dict(forces=error),
    tolerances=dict(forces=10 * error), yardstick_seconds=[0.005 * one for one in machine],
    seconds=seconds, bursts=[1] * len(seconds),
)
pathlib.Path(job["result"]).write_text(json.dumps(result))
"""
WATCH = """
name: watch
overrides: {system.atoms: 24, threads: 4096}  # too many for the two sides to start at once
blocks: [{axes: {model: [pme_small], strategy: [eager], task: [train], system: [water]}}]
"""
CHANGES = {
    "base": "",
    "rounding": "error *= 3",
    "worse": "step *= 1.05; peak *= 1.2",
    # In the first round only, which asv by itself would forget.
    "wrong": "status = 'ok' if commit in calls.read_text() else 'wrong'",
}


class Project(Repository):
    def __init__(self, root):
        super().__init__(root)
        self.calls = root / ".git/calls"
        self.variables["CALLS"] = str(self.calls)

    def asv(self, *arguments):
        self.calls.write_text("")
        return super().asv(*arguments)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(root := tmp_path_factory.mktemp("project"))
    for name in ("src", "models", "analysis", "configs", "benchmarks"):
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("asv.conf.json", "pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, root)
    (root / "configs/suite/watch.yaml").write_text(WATCH)
    shutil.rmtree(root / "benchmarks/configs/suite")
    (root / "models/__init__.py").write_text("")
    for tag, change in CHANGES.items():
        project.commit(tag, {"src/forcebench/worker/__main__.py": WORKER.format(change=change)})
    return project


def test_each_commit_runs_its_own_code_and_cache_and_noise_is_no_alarm(project):
    status, marks, output = project.asv("continuous", "base", "rounding")
    assert (status, marks) == (0, {}), output
    calls = [line.split() for line in project.calls.read_text().splitlines()]
    base, head = (project.git("rev-parse", tag) for tag in ("base", "rounding"))
    assert [commit for commit, _, _ in calls] == [base, head, head, base, base, head]
    assert all(commit in cache and "/installed/" in code for commit, cache, code in calls)

    kept = read_records(max((project.root / "results/local/commits").glob(f"*/{head[:8]}")))
    assert [(one["repeat"], one["errors"]) for one in kept] == [
        (n, {"forces": 3e-6}) for n in (0, 1, 2)
    ]
    assert kept[0]["environment"]["commit"] == head


def test_a_slowdown_of_five_per_cent_and_more_memory_fail_and_become_history(project):
    status, marks, output = project.asv("continuous", "--factor=1.03", "base", "worse")
    assert (status, marks) == (1, {"time": "+", "memory": "+"}), output
    assert "+ 1.050 (1.024 to 1.076)  pme_small/eager" in output
    assert project.asv("compare", "--factor=1.03", "base", "worse")[1]["relative_time"] == "+"
    assert project.asv("publish")[0] == 0
    index = json.loads((project.root / ".asv/html/index.json").read_text())
    assert project.git("rev-parse", "worse") in index["revision_to_hash"].values()

    series = read_history(project.root / "results/local/asv")
    newest = series.set_index("commit").loc[project.git("rev-parse", "--short=8", "worse")]
    assert (newest["relative"], newest["peak_bytes"]) == (pytest.approx(2.1), 1200)


def test_a_cell_that_is_wrong_in_one_round_fails(project):
    status, marks, output = project.asv("continuous", "-b", "Watched.*pme", "base", "wrong")
    assert (status, marks) == (1, dict.fromkeys(["memory", "error"], "!")), output
    assert "pme_small/eager/train/water/system.atoms=24/threads=4096: wrong: as scripted" in output


def test_a_commit_with_another_yardstick_or_no_passing_cell_says_so(project):
    (project.root / "src/forcebench/worker/__main__.py").write_text("raise SystemExit('broken')")
    with (project.root / "src/forcebench/worker/yardstick.py").open("a") as yardstick:
        yardstick.write("HEAVIER = True")
    project.git("commit", "-q", "--all", "-m", "Break the worker")
    project.git("tag", "broken")
    project.git("checkout", "-q", "wrong")
    status, marks, output = project.asv("continuous", "--quick", "broken", "base")
    assert (status, marks) == (1, {}), output
    assert "its yardstick is missing or not the working tree's" in output
    assert "No cell passed in both commits" in output


def test_a_range_measures_each_round_in_one_fresh_process(project):
    status, _, output = project.asv("run", "rounding..worse")
    assert status == 0, output
    commits = [line.split()[0] for line in project.calls.read_text().splitlines()]
    assert commits == [project.git("rev-parse", "worse")] * 2
