import pytest
from toy_potential import job

from forcebench.errors import InputError
from forcebench.systems.labelled import conformers
from forcebench.worker.cell import run_job

KEYS = {"epochs": 4, "batch_size": 2, "held_out": 2}


def test_a_fit_learns_and_keeps_its_curves(tmp_path):
    record = run_job(job(tmp_path, "fit", conformers(6, "H2O"), task_keys=KEYS))
    assert record["status"] == "ok", record["reason"]
    assert "trained_weights" in record["checks"] and "hvp" in record["errors"]
    energies = record["curves"]["energy_rmse_ev_per_atom"]
    assert len(energies) == 4 and energies[-1] < energies[0]
    assert record["metrics"]["energy_rmse_ev_per_atom"] == energies[-1]


@pytest.mark.parametrize(
    ("system", "message"), [(None, "needs energies and forces"), (conformers(3, "H2O"), "no batch")]
)
def test_a_fit_needs_labels_and_enough_frames(tmp_path, system, message):
    with pytest.raises(InputError, match=message):
        run_job(job(tmp_path, "fit", system, task_keys=KEYS))
