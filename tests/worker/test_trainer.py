"""`task=trainer`, and the `hessian` suite: a package's own program as a cell of the matrix."""

import os
from pathlib import Path

import pytest
import torch
from peer_environments import require
from tiny_structures import public_file
from toy_potential import job

from forcebench.analysis import launches
from forcebench.analysis.tables import cell_table
from forcebench.cli import main
from forcebench.integrations.common.trainer import Training
from forcebench.records import read_records
from forcebench.tasks.trainer import Trainer
from forcebench.worker.cell import run_job

TRAINER = """
import pathlib, sys, torch
ran = pathlib.Path(sys.argv[1])
rate = 0.02 if ran.exists() else 0.01
with ran.with_name("starts").open("a") as marks:
    marks.write(".")
weight = torch.ones(1, 3, requires_grad=True)
optimiser = torch.optim.SGD([weight], rate)
for _ in range(6):
    weight.square().sum().backward()
    optimiser.step()
ran.touch()
torch.save({"forces": weight.detach()}, "model.pt")
"""
# The logistic map doubles an error in each step. The second whole run is off, by `sys.argv[3]`.
CHAOTIC = """
import pathlib, sys, torch
weight = torch.tensor([[0.1, 0.3, 0.7]], dtype=torch.float64, requires_grad=True)
optimiser = torch.optim.SGD([weight], 1.0)
for _ in range(int(sys.argv[2])):
    weight.grad = (weight - 4 * weight * (1 - weight)).detach()
    optimiser.step()
runs = pathlib.Path(sys.argv[1])
with runs.open("a") as marks:
    marks.write(".")
off = float(sys.argv[3]) * (runs.stat().st_size == 2)
torch.save({"forces": weight.detach() + off}, "model.pt")
"""


def toy_trainer(tmp_path, monkeypatch, script, *arguments):
    def written(self, folder, *_):
        folder.mkdir()
        (folder / "train.py").write_text(script)
        command = [str(x) for x in (folder / "train.py", tmp_path / "ran", *arguments)]
        return Training("toy", command, "model.pt", 3)

    monkeypatch.setenv("FORCEBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Trainer, "package", lambda *_: None)
    monkeypatch.setattr(Trainer, "written", written)
    monkeypatch.setattr(
        "forcebench.worker.trainer.final_forces", lambda _, path, __: torch.load(path)
    )
    monkeypatch.setattr("forcebench.worker.trainer.validation_errors", lambda *_: {1: 0.5, 2: 0.2})
    monkeypatch.setattr("forcebench.worker.trainer.reference_identity", lambda *_: "toy")
    return job(tmp_path, "trainer")


@pytest.mark.parametrize(
    ("steps", "off", "status"),
    [
        (29, 1e-8, "ok"),
        (6, 1e-8, "wrong"),
        pytest.param(60, 1e-5, "wrong", marks=pytest.mark.slow),
    ],
)
def test_the_limit_follows_what_one_rounding_does_to_the_plain_run_up_to_a_cap(
    steps, off, status, tmp_path, monkeypatch
):
    cell = toy_trainer(tmp_path, monkeypatch, CHAOTIC, steps, off)
    cell["config"]["dtype"] = "float64"
    _, record = run_job(cell), run_job(cell)
    assert (record["status"], record["errors"]["forces"] > 1e-9) == (status, True), record["reason"]


def test_a_trainer_is_timed_step_by_step_and_judged_by_a_plain_run(tmp_path, monkeypatch):
    cell = toy_trainer(tmp_path, monkeypatch, TRAINER)
    first, record = run_job(cell), run_job(cell)
    assert (first["status"], first["checks"]) == ("ok", []), first["reason"]  # it is the reference
    assert (record["status"], record["checks"]) == ("wrong", ["reference"]), record["reason"]
    assert (tmp_path / "starts").read_text() == "...."  # a plain run, too, gets warm caches
    # Of six steps, the first holds the start-up and the fourth follows a validation.
    assert (len(record["seconds"]), record["bursts"]) == (4, [1, 1, 1])
    assert record["metrics"]["run_seconds"] > sum(record["seconds"]) + record["setup_seconds"]
    assert record["metrics"]["resident_bytes"] > 1e8
    first_epoch, second_epoch = record["curves"]["seconds"]
    assert record["setup_seconds"] < first_epoch < second_epoch < record["metrics"]["run_seconds"]
    assert second_epoch - first_epoch > sum(record["seconds"][2:])


def test_a_model_without_a_trainer_is_unsupported(tmp_path):
    record = run_job(job(tmp_path, "trainer"))
    assert (record["status"], "no trainer" in record["reason"]) == ("unsupported", True)


def test_the_final_model_is_the_newest_file_and_not_the_last_by_name(tmp_path):
    for epoch in (9, 10):
        (path := tmp_path / f"epoch={epoch}.ckpt").touch()
        os.utime(path, (epoch, epoch))
    assert Training("toy", [], "*.ckpt").final_model(tmp_path) == path


def assert_same_validation(*records):
    (plain,), (launched,) = (record["curves"]["force_rmse_ev_per_angstrom"] for record in records)
    assert 0.01 < plain < 100 and launched == pytest.approx(plain, rel=1e-2)


SMALLEST = {
    "mace": "model=upstream_mace model.channels=4 model.max_l=1 model.correlation=2 "
    "model.cutoff=3.5 model.radial_hidden=[8] task.options=[--plot,'false']",
    "torchmd": "model=upstream_tensornet model.channels=8 model.layers=1 model.radial_functions=6",
    "nequip": "model=upstream_nequip model.preset=S model.cutoff=3.0",
    "deepmd": "model=upstream_deepmd model.cutoff=3.5 model.embedding=[4,8] model.axis=2 "
    "model.fitting=[6]",
}


@pytest.mark.peers
@pytest.mark.parametrize("peer", SMALLEST)
def test_the_launch_suite_pairs_each_trainer_s_steps(peer, tmp_path):
    require(peer)
    small = "system.structures=8 task.epochs=1 task.batch_size=2 min_samples=2 threads=1"
    small += " task=trainer allocator=stock"
    public_file("acac")
    assert main(["run", "suite=launch", *f"{SMALLEST[peer]} {small} out={tmp_path}".split()]) == 0
    plain, launched = records = read_records(tmp_path)
    assert plain["burst_group"] == launched["burst_group"]
    assert_same_validation(plain, launched)
    for listing in launches.listings(cell_table(records)).values():
        assert len(listing.rows) == 1


@pytest.mark.peers
@pytest.mark.parametrize(
    ("peer", "model"), [("nequip", SMALLEST["nequip"]), ("pretrained", "model=upstream_sevennet")]
)
def test_a_trainer_of_e3nn_modules_on_a_gpu_s_paths(peer, model, tmp_path, monkeypatch):
    """Their own forward runs, so there is no graph to capture. The gate judges the final model."""
    require(peer)
    public_file("mlearn_si")
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, pathlib, devtools.imitated_launch.sitecustomize as imitation\n"
        "if graph := vars(imitation).get('Graph'):\n"
        f"    count = pathlib.Path({str(tmp_path / 'launches')!r})\n"
        "    atexit.register(lambda: count.write_text(str(graph.launches)))\n"
    )
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{Path(__file__).parents[2]}")
    small = "system.structures=3 task.epochs=1 task.batch_size=1 min_samples=1 threads=1"
    cell = f"suite=launch task=trainer allocator=stock {model} {small} out={tmp_path / 'out'}"
    assert main(["run", *cell.split()]) == 0
    records = read_records(tmp_path / "out")
    assert [record["status"] for record in records] == ["ok", "ok"]
    assert_same_validation(*records)
    assert int((tmp_path / "launches").read_text()) > 100


@pytest.mark.peers
def test_the_hessian_suite_checks_both_of_the_package_s_ways(tmp_path):
    require("mace")
    small = "model.channels=4 model.max_l=1 model.correlation=2 model.cutoff=3.0 system.atoms=6"
    cells = f"suite=hessian strategy=makers_hessian {small} threads=1 out={tmp_path}"
    assert main(["run", *cells.split()]) == 0
    assert [record["errors"]["hvp"] < 1e-4 for record in read_records(tmp_path)] == [True, True]
