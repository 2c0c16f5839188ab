from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import units
from ase.md.verlet import VelocityVerlet
from toy_potential import Toy, job, workload

from forcebench import Batch, Calculator, prepare
from forcebench.gate.probe import Probe
from forcebench.targets import Target
from forcebench.tasks.md import Dynamics
from forcebench.worker.cell import run_job


def spoil(monkeypatch, hook):
    """Give the subject, and not the reference, a forward hook."""

    deploy = Target.deploy

    def spoiled(*arguments, **keys):
        fast = deploy(*arguments, **keys)
        fast.register_forward_hook(hook)
        return fast

    monkeypatch.setattr(Target, "deploy", spoiled)


def md(folder, steps=40, **settings):
    keys = {"steps": steps, "skin": 0.3}
    return run_job(job(folder, "md", task_keys=keys, dtype="float64", **settings))


def test_md_conserves_energy_to_second_order():
    torch.manual_seed(0)
    fast, system = prepare(Toy().double(), "eager"), workload("water", atoms=24)

    def energy_error(timestep):
        task = Dynamics(steps=round(20 / timestep) + 1, timestep=timestep)
        list(task.run(fast, Probe(system, torch.float64, torch.device("cpu"), seed=0)))
        return np.ptp(task._last.energies)

    assert energy_error(0.5) / energy_error(0.25) == pytest.approx(4, rel=0.1)


def test_unconfined_dynamics_follow_the_models_own_forces():
    torch.manual_seed(0)
    model, system = Toy().double(), workload("water", atoms=24)
    task = Dynamics(steps=11, timestep=1.0, temperature=0.0, confined=False)
    probe = Probe(system, torch.float64, torch.device("cpu"), seed=0)
    list(task.run(prepare(model, "eager"), probe))

    (atoms,) = system.to_atoms()
    atoms.calc = Calculator(model, "eager")
    dynamics, temperatures = VelocityVerlet(atoms, units.fs), []
    dynamics.attach(lambda: temperatures.append(atoms.get_temperature()))
    dynamics.run(10)
    assert task._last.positions == pytest.approx(atoms.positions, abs=1e-6)
    assert task._last.temperatures == pytest.approx(temperatures, rel=1e-4)


def test_md_rebuilds_its_list_as_edges_come_and_go(tmp_path):
    record = md(tmp_path)
    assert record["status"] == "ok", record["reason"]
    assert "trajectory_end" in record["checks"]
    metrics = record["metrics"]
    assert 1 < metrics["rebuilds"] < 20
    assert metrics["fewest_edges"] < metrics["most_edges"]
    assert metrics["memory_growth_bytes"] == 0
    assert metrics["ns_per_day"] == pytest.approx(0.5e-6 * 86400 / np.mean(record["seconds"]))
    drift = metrics["energy_drift_ev_per_atom_ps"]
    assert drift == pytest.approx(metrics["eager_energy_drift_ev_per_atom_ps"])


def test_md_on_a_supercell_reports_a_leak(tmp_path, monkeypatch):
    leaked = []
    spoil(monkeypatch, lambda *_: leaked.append(torch.empty(100, dtype=torch.uint8)))
    record = md(tmp_path, steps=30, system=workload("water", atoms=6, repeat=[2, 1, 1]))
    assert record["status"] == "ok", record["reason"]
    assert record["metrics"]["memory_growth_bytes"] == 29 * 100


def test_md_is_wrong_if_its_list_lacks_pairs(tmp_path, monkeypatch):
    class ShortLists(Batch):
        @classmethod
        def from_atoms(cls, frames, cutoff, *options):
            short = Batch.from_atoms(frames, cutoff - 0.6, *options).on_fixed_list()
            return replace(short, cutoff=cutoff)

    monkeypatch.setattr("forcebench.tasks.md.Batch", ShortLists)
    record = md(tmp_path, steps=5)
    assert record["status"] == "wrong"
    assert "trajectory_end" in record["reason"]


@pytest.mark.parametrize("task", ["md", "train_loop"])
def test_nan_in_the_middle_of_a_run_is_wrong(task, tmp_path, monkeypatch):
    calls = iter(range(1000))
    late = lambda _, __, out: out | {"forces": out["forces"] / (next(calls) < 15)}  # noqa: E731
    spoil(monkeypatch, late)
    record = run_job(job(tmp_path, task))
    assert record["status"] == "wrong"
    assert "NaN or infinite at step" in record["reason"]


def test_train_loop_learns_the_labels_over_changing_batches(tmp_path):
    system = workload("molecules", structures=6)
    sizes = np.array([len(frame.numbers) for frame in system.base])
    labelled = replace(system, energies=-50.0 * sizes, forces=np.zeros((system.atoms, 3)))
    keys = {"steps": 12, "batch_size": 2, "learning_rate": 0.1}
    record = run_job(job(tmp_path, "train_loop", labelled, task_keys=keys))
    assert record["status"] == "ok", record["reason"]
    assert {"force_loss_alone", "trained_weights"} <= set(record["checks"])
    metrics = record["metrics"]
    assert metrics["first_loss"] == pytest.approx(50**2, rel=0.05)
    assert metrics["last_loss"] < 0.9 * metrics["first_loss"]
    assert metrics["fewest_edges"] < metrics["most_edges"]
    assert (metrics["memory_growth_bytes"], record["recompilations"]) == (0, 0)


def test_train_loop_reports_its_worst_batchs_memory(tmp_path, monkeypatch):
    def hungry(_, arguments, out):
        torch.empty(1_000_000 * len(arguments[0].numbers), dtype=torch.uint8)

    spoil(monkeypatch, hungry)
    system = workload("molecules", structures=12)
    record = run_job(job(tmp_path, "train_loop", system, task_keys={"steps": 8}))
    assert record["peak_bytes"] // 1_000_000 == record["metrics"]["most_atoms"] > record["atoms"]
