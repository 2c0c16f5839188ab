import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toy_potential
from toy_potential import Toy, job, workload

from forcebench import Batch, prepare
from forcebench.core.cache import cached_file
from forcebench.errors import InputError
from forcebench.records import blank_record
from forcebench.targets.cpu import Cpu
from forcebench.worker import caches
from forcebench.worker.cell import run_job
from forcebench.worker.environment import reference_identity


@pytest.fixture(autouse=True)
def own_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache" / "inductor"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(model, *arguments, **settings):
        monkeypatch.setattr(toy_potential, "Subject", model, raising=False)
        return run_job(job(tmp_path, *arguments, model="toy_potential.Subject", **settings))

    return run


def test_the_process_needs_only_torch_and_numpy(tmp_path):
    task = job(tmp_path, "train") | {"profile": str(tmp_path / "profile")}
    (tmp_path / "job.json").write_text(json.dumps(task))
    without = "sys.modules.update(dict.fromkeys(['ase', 'vesin', 'hydra', 'e3nn', 'scipy']))"
    start = f"import runpy, sys; {without}; runpy.run_module('forcebench.worker', None, '__main__')"
    subprocess.run(
        [sys.executable, "-c", start, tmp_path / "job.json"],
        env=os.environ | {"PYTHONPATH": str(Path(toy_potential.__file__).parent)},
        check=True,
    )
    record = json.loads((tmp_path / "result.json").read_text())
    assert record["status"] == "ok", record["reason"]
    assert set(record) == set(blank_record())
    assert record["bursts"] == [1, 1, 1]
    assert (record["atoms"], record["structures"], len(record["seconds"])) == (24, 1, 3)
    assert (record["setup_cache"], record["recompilations"]) == (None, 0)
    assert min(record[name] for name in ("peak_bytes", "matmul_flops", "matmul_rate")) > 0
    assert set(record["parameter_errors"]) == set(Toy().state_dict())
    assert record["errors"].keys() == record["tolerances"].keys()
    assert "aten::addmm" in (tmp_path / "profile" / "operations.txt").read_text()
    assert len(record["metrics"]) == 8 and min(record["metrics"].values()) > 0
    trace = (tmp_path / "profile" / "trace.json").read_text()
    assert json.loads(trace)["traceEvents"]
    assert str(tmp_path) not in trace


def test_an_unreadable_job_is_one_line_and_status_2(tmp_path):
    command = [sys.executable, "-m", "forcebench.worker", tmp_path / "absent.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "absent.json" in done.stderr


def test_overhead_is_timed_and_sampling_lasts_long_enough(run):
    class Searching(Toy):
        def untimed_work(self, batch):
            return batch.vectors

    record = run(Searching, min_seconds=0.05)
    assert len(record["overhead_seconds"]) >= 3
    assert sum(record["seconds"]) >= 0.05


def test_a_labelled_system_gives_the_error_of_the_forces(run):
    torch.manual_seed(0)
    system = workload("water", atoms=24)
    forces = prepare(Toy(), "eager")(Batch.from_atoms(system.frames, Toy.cutoff))["forces"]
    labelled = replace(system, energies=np.zeros(1), forces=forces.detach().numpy() + 0.25)
    assert run(Toy, "train", labelled)["metrics"]["label_rmse_ev_per_angstrom"] == pytest.approx(
        0.25, rel=1e-4
    )
    assert not run(Toy, "train", system)["metrics"]


def test_a_wrong_cell_keeps_its_errors_and_is_not_timed(run):
    class OffInFloat32(Toy):
        def forward(self, batch):
            return super().forward(batch) * (1.01 if batch.cell.dtype == torch.float32 else 1)

    record = run(OffInFloat32)
    assert (record["status"], record["seconds"]) == ("wrong", [])
    assert record["errors"]["forces"] == pytest.approx(0.01, rel=0.01)


def test_failures_become_statuses_with_a_reason(run, tmp_path):
    class Greedy(Toy):
        def forward(self, batch):
            return torch.empty(2**58)

    class Broken(Toy):
        def forward(self, batch):
            raise ValueError("first\nparagraph\n\nand advice")

    class Silent(Toy):
        def forward(self, batch):
            raise AssertionError

    def outcome(record):
        return record["status"], record["reason"]

    assert outcome(run(Greedy)) == ("out_of_memory", "an allocation of 1.15e+09 GB failed")
    assert outcome(run(Broken)) == ("error", "ValueError: first paragraph")
    assert outcome(run(Silent)) == ("error", f"AssertionError in forward of {__file__}")
    assert run(Toy, "stress", workload("molecules", structures=2))["status"] == "unsupported"
    assert run(lambda elements: Toy().requires_grad_(False), "train")["status"] == "unsupported"


def test_a_missing_upstream_package_names_the_cure(tmp_path, monkeypatch):
    (tmp_path / "toy_adapter.py").write_text("import toy_package_that_is_absent")
    monkeypatch.syspath_prepend(tmp_path)
    task = job(tmp_path, model="toy_adapter.Model")
    task["config"]["model"]["peer"] = "toy"
    record = run_job(task)
    assert record["status"] == "unavailable"
    assert record["reason"] == "toy_package_that_is_absent cannot be imported; run `make peers`"


def test_bad_input_is_not_a_status(run):
    with pytest.raises(InputError, match=r"task\.timestep must be a positive number"):
        run(Toy, "md", task_keys={"timestep": -1})


def test_only_what_this_process_built_makes_set_up_cold(tmp_path):
    before = caches.built_files()
    for name in ("kernels", "inductor"):
        (tmp_path / "cache" / name).mkdir(parents=True)
        (tmp_path / "cache" / name / "of-another-node.so").touch()
    cached_file("references/shared.pt", Path.touch)
    assert caches.cache_state(before, compilations=0) is None
    assert caches.cache_state(before, compilations=1) == "warm"
    cached_file("kernels/new.so", Path.touch)
    assert caches.cache_state(before, compilations=0) == "cold"


def test_strategies_share_a_reference_identity_and_nothing_else_does(tmp_path):
    config = job(tmp_path, model="forcebench.models.schnet.SchNet")["config"]
    (tmp_path / "checkpoint").write_text("weights")

    def identity(checkpoint=None, **changes):
        return reference_identity(config | changes, checkpoint, Cpu())

    assert identity() == identity(strategy={"name": "compile"})
    assert identity(model={"_target_": "toy_potential.Toy"}) is None
    others = [
        identity(seed=1),
        identity(dtype="float64"),
        identity(model=config["model"] | {"cutoff": 4.0}),
        identity(task=config["task"] | {"steps": 3}),
        identity(str(tmp_path / "checkpoint")),
    ]
    assert len({identity(), *others}) == 6


def test_an_edit_of_a_packages_checkout_changes_the_reference_identity(tmp_path, monkeypatch):
    config = job(tmp_path, model="forcebench.models.schnet.SchNet")["config"]
    config["model"]["peer"] = "mace"
    (source := tmp_path / "checkout.py").write_text("SCALE = 1")
    monkeypatch.setitem(sys.modules, "checkout", SimpleNamespace(__file__=str(source)))
    before = reference_identity(config, None, Cpu())
    assert reference_identity(config, None, Cpu()) == before
    source.write_text("SCALE = 2")
    assert reference_identity(config, None, Cpu()) != before


@pytest.mark.parametrize("task", ["forces", "train", "train_loop"])
def test_the_yardstick_is_timed_beside_every_sample(run, task):
    record = run(Toy, task, yardstick=True)
    assert record["status"] == "ok", record["reason"]
    assert len(record["yardstick_seconds"]) == len(record["seconds"]) >= 3
    assert min(record["yardstick_seconds"]) > 0
    assert run(Toy, task)["yardstick_seconds"] == []
