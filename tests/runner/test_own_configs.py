"""A user's own YAML groups and suites, from a folder outside the package."""

import sys
from pathlib import Path

import pytest

from forcebench.cli import main
from forcebench.records import read_records

FILES = {
    "model/narrow.yaml": "defaults: [schnet_small, _self_]\nname: narrow\nchannels: 4\n",
    "strategy/tuned.yaml": "defaults: [traced, _self_]\nname: tuned\nstrip_detach: true\n",
    "model/mine.yaml": "name: mine\n_target_: my_models.Toy\n",
    "system/dimer.yaml": "name: dimer\n_target_: my_systems.dimer\nbond: 1.1\n",
    "suite/ours.yaml": "name: ours\nblocks: [{axes: {model: [narrow, mine], system: [dimer]}}]\n",
    "my_models.py": (Path(__file__).parents[1] / "toys/toy_potential.py").read_text(),
    "my_systems.py": (
        "from ase import Atoms\nfrom forcebench.systems import Workload\n"
        "def dimer(bond, seed):\n"
        "    return Workload.from_atoms([Atoms('CO', [[0, 0, 0], [bond, 0.1, 0.2]])])\n"
    ),
}


@pytest.fixture
def folder(worker, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CONFIGS", "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = worker.folder / "mes réglages"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_a_suite_of_own_models_on_an_own_system_runs(folder):
    assert (
        main(["run", "--config-dir", folder.name, "suite=ours", "strategy=tuned", "min_seconds=0"])
        == 0
    )
    mine, narrow = read_records("results/local")
    assert (mine["status"], mine["atoms"], narrow["config"]["model"]["channels"]) == ("ok", 2, 4)


def test_a_dry_run_lists_the_cells_and_writes_nothing(folder, capsys):
    arguments = ["suite=ours", "strategy=compile_naive", "task=train", "repeats=3"]
    assert main(["run", "--dry-run", "--config-dir", str(folder), *arguments]) == 0
    first, _, total = capsys.readouterr().out.splitlines()
    assert first == "narrow/compile_naive/train/dimer  declared: error ('double backward')"
    assert total.startswith("2 cell(s) in 6 process(es)")
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("model/mace.yaml", "name: mace", "not taken"),
        ("model/narrow.yaml", FILES["model/narrow.yaml"].replace("4", "-4"), "above 0"),
        ("model/narrow.yaml", FILES["model/narrow.yaml"].replace("nn", "n"), "mean channels"),
        ("model/other.yml", "name: other", "ends in .yaml"),
        ("model/mine.yaml", "name: mine", "needs a `_target_`"),
        ("model/mine.yaml", "name: [mine", "cannot read model/mine.yaml"),
        ("suite/ours.yaml", "name: ours\nblocks: [{axes: {model: [nine]}}]", "did you mean mine"),
    ],
)
def test_a_bad_file_is_named(folder, name, text, words, capsys):
    (folder / name).write_text(text)
    assert main(["run", "-n", "--config-dir", str(folder), "suite=ours"]) == 2
    assert words in capsys.readouterr().err


def test_a_folder_without_groups_is_refused(folder, capsys):
    assert main(["list", "--config-dir", str(folder / "model")]) == 2
    assert "no folder of configs" in capsys.readouterr().err
