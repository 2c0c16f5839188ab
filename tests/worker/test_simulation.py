import pytest
from toy_potential import job, workload

import forcebench
from forcebench.worker.cell import run_job


@pytest.fixture
def run(tmp_path):
    def run(strategy=(), **task):
        made = job(
            tmp_path,
            "forces",
            system=workload("water", atoms=24, repeat=(2, 1, 1)),
            dtype="float64",
        )
        target = "forcebench.tasks.simulation.Simulation"
        made["config"]["task"] = {"name": "simulation", "_target_": target, **task}
        made["config"]["strategy"] |= dict(strategy)
        return run_job(made)

    return run


def test_a_supercell_passes_against_its_cell(run):
    record = run()
    assert record["status"] == "ok", record["reason"]
    assert set(record["errors"]) == {"energy", "forces", "stress"}
    assert min(record["metrics"][name] for name in ("ns_per_day", "resident_bytes")) > 0


@pytest.mark.parametrize("fault", ["stale", "one late force"])
def test_a_wrong_step_fails_the_cell(run, monkeypatch, fault):
    plain, calls = forcebench.Calculator.get_forces, []

    def get_forces(self, atoms):
        calls.append(plain(self, atoms))
        calls[-1][-1] *= 1 + 1e-4 * (fault != "stale" and len(calls) == 3)
        return calls[0 if fault == "stale" else -1]

    monkeypatch.setattr(forcebench.Calculator, "get_forces", get_forces)
    assert run()["status"] == "wrong"
    calls.clear()
    assert run(force_error=1e-4)["status"] == ("wrong" if fault == "stale" else "ok")


def test_an_engine_and_another_task_refuse_each_other(run, tmp_path):
    engine = {"_target_": "forcebench.integrations.symmetrix.Symmetrix"}
    (made := job(tmp_path, "forces"))["config"]["strategy"] |= engine
    assert "serves only task=simulation" in run_job(made)["reason"]
    own_hessian = {"_target_": "forcebench.integrations.mace.hessian.OwnHessian"}
    assert run(own_hessian)["status"] == "unsupported"
