"""`forcebench init` in a user's repository, and `asv continuous` after it."""

import json
import subprocess
import sys
from pathlib import Path

import faulty_models
import pytest
import yaml
from repositories import Repository

from forcebench.cli import main
from forcebench.records import read_records
from forcebench.regressions import commits
from forcebench.runner.suites import suite_cells

PACKAGE = {
    "pyproject.toml": '[project]\nname = "mypot"\nversion = "1.0"\n',
    "benchmarks/script.py": "raise SystemExit('asv must not import this')",
    "src/mypot/__init__.py": "",
    "src/mypot/layers.py": Path(faulty_models.__file__).read_text(),
    "src/mypot/model.py": (
        "from .layers import Sound\n\nclass Model(Sound):\n    pass\n\n"
        "def build(cutoff=3.5):\n    model = Model()\n    model.cutoff = cutoff\n    return model\n"
    ),
}
FACTORY = "model.factory=mypot.model:build"


def with_method(code):
    return {"src/mypot/model.py": PACKAGE["src/mypot/model.py"].replace("pass", code)}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    (root := tmp_path / "my potential").mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("FORCEBENCH_CONFIGS", "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (repository := Repository(root)).commit("first", PACKAGE)
    yield repository
    for name in [name for name in sys.modules if name.startswith("mypot")]:
        del sys.modules[name]


def test_it_writes_a_few_files_whose_suite_is_what_was_asked_for(repository):
    assert main(["init", FACTORY, "+model.cutoff=3.0,4.0", "system=water,molecules"]) == 0
    added = repository.git("ls-files", "--others").splitlines()
    assert len(added) == 5 and all(len(Path(one).read_text().splitlines()) < 35 for one in added)
    assert list(suite_cells(Path("benchmarks/watched/suite/watched.yaml"))) == [
        f"custom/eager/train/{system}/model.cutoff={cutoff}/{FACTORY}/{atoms}threads=1"
        for system, atoms in (("water", "system.atoms=96/"), ("molecules", ""))
        for cutoff in (3.0, 4.0)
    ]
    assert main(["run", "-n", "--config-dir", "benchmarks/watched", "suite=watched"]) == 0
    workflow = yaml.safe_load(Path(".github/workflows/forcebench.yml").read_text())
    install, compare = (step["run"] for step in workflow["jobs"]["compare"]["steps"][-2:])
    assert "pip install . 'forcebench[bench]" in install and compare.startswith("asv continuous")


def test_in_a_subfolder_the_paths_hold_in_every_clone(repository, monkeypatch):
    repository.commit("inner", {"inner/mine.py": "from faulty_models import Sound"})
    monkeypatch.chdir("inner")
    assert main(["init", f"model.factory={Path('mine.py').absolute()}:Sound"]) == 0
    conf = json.loads(Path("asv.conf.json").read_text())
    assert (conf["repo"], conf["repo_subdir"]) == ("..", "inner")
    assert "model.factory=mine.py:Sound" in next(iter(suite_cells(*Path().rglob("*.yaml"))))
    assert '"inner"' in Path("../.github/workflows/forcebench.yml").read_text()


@pytest.mark.parametrize(
    ("arguments", "files", "words"),
    [
        ([FACTORY], {"asv.conf.json": "mine"}, "overwrites nothing and found asv.conf.json"),
        ([FACTORY], {".github/workflows/forcebench.yml": "mine"}, "overwrites nothing"),
        ([FACTORY], {".github": "a file"}, ".github"),
        ([], {}, "name your model"),
        ([FACTORY, "suite=quick"], {}, "takes no suite"),
        ([FACTORY, "strategy=eagre"], {}, "did you mean eager"),
        ([FACTORY, "+model.width=3"], {}, "build takes cutoff"),
        (["model.factory=mypot.modle:build"], {}, "no module mypot.modle"),
    ],
)
def test_a_refusal_changes_nothing(repository, capsys, arguments, files, words):
    repository.write(files)
    assert main(["init", *arguments]) == 2
    assert words in capsys.readouterr().err
    added = repository.git("ls-files", "--others").splitlines()
    assert {name: Path(name).read_text() for name in added} == files


def test_it_needs_a_repository(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert main(["init", "model=upstream_mace"]) == 2
    assert "git repository" in capsys.readouterr().err


def test_an_editable_install_adds_nothing_to_a_commit(tmp_path):
    for name in ("commit/mypot/__init__.py", "working/mypot/__init__.py", "working/mypot/new.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    script = """
import importlib.util, sys
from importlib.machinery import PathFinder
class Editable:
    def find_spec(self, name, path, target=None):
        return PathFinder.find_spec(name, ["working", "working/mypot"])
sys.meta_path.insert(0, Editable())
import sitecustomize, mypot
print(mypot.__file__, importlib.util.find_spec("mypot.new"))
"""
    programs = Path(commits.__file__).with_name("programs")
    variables = {"PYTHONPATH": str(programs), "ASV_FORCEBENCH_ROOTS": str(tmp_path / "commit")}
    printed = subprocess.check_output([sys.executable, "-Sc", script], cwd=tmp_path, env=variables)
    assert printed.decode().split() == [str(tmp_path / "commit/mypot/__init__.py"), "None"]


@pytest.mark.slow
def test_a_harmless_commit_passes_and_a_slower_or_a_detached_one_fails(repository):
    assert main(["init", FACTORY, "min_seconds=0.5"]) == 0
    repository.commit("harmless", {"pyproject.toml": PACKAGE["pyproject.toml"].replace("1.", "2.")})
    twice = "def forward(self, x): return (super().forward(x) + super().forward(x)) / 2"
    repository.commit("slower", with_method(twice))
    detached = "def envelope(self, distances): return super().envelope(distances.detach())"
    repository.commit("detached", with_method(detached))
    # What is not committed, and would be imported first.
    repository.write({"src/mypot/layers.py": "raise SystemExit('the working tree')"})
    repository.variables["PYTHONPATH"] = str(repository.root / "src")

    # A wider factor than the default, for a machine that runs other tests.
    status, marks, output = repository.asv("continuous", "--factor=1.4", "first", "harmless")
    assert status == 0 and marks.keys() <= {"time"}, output
    assert "not committed are not measured" in output
    status, marks, output = repository.asv("continuous", "-a", "timeout=3600", "harmless", "slower")
    assert (status, marks.get("time")) == (1, "+"), output
    status, marks, output = repository.asv("continuous", "--quick", "harmless", "trunk")
    assert (status, marks) == (1, {"memory": "!", "error": "!"}), output
    assert ": wrong: " in output

    slower = repository.git("rev-parse", "slower")
    (folder,) = repository.root.glob(f".asv/results/commits/*/{slower[:8]}")
    assert {record["environment"]["commit"] for record in read_records(folder)} == {slower}
    assert repository.git("status", "--porcelain", "--", ".asv") == ""


@pytest.mark.slow
def test_loose_files_and_a_factory_that_is_newer_than_the_commits_give_a_history(repository):
    repository.git("rm", "-q", "pyproject.toml")
    repository.commit("loose")
    repository.write({"mine.py": "from mypot.model import build"})
    assert main(["init", "model.factory=mine.py:build", "min_seconds=0.1", "system.atoms=24"]) == 0
    repository.commit("init")
    status, _, output = repository.asv("run", "-a", "rounds=1", "first..trunk")
    assert status == 0 and "it has no mine.py" in output, output
    stored = [json.loads(one.read_text()) for one in Path(".asv").rglob("*-commit-*.json")]
    assert [one["results"]["cells.Watched.track_memory"][0][0] > 0 for one in stored] == [True] * 2
    assert len({one["env_name"] for one in stored}) == 1
    assert main(["report", ".asv/results"]) == 0
    assert "loose" in Path(".asv/results/site/index.html").read_text()

    # A model that was never committed would pass every comparison.
    repository.write({"mine.py": PACKAGE["src/mypot/layers.py"] + "\nbuild = Sound"})
    status, _, output = repository.asv("continuous", "--quick", "loose", "loose")
    assert status == 1 and "imports nothing from this commit" in output, output
