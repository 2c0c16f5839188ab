"""The `pitfalls` suite's quick cells end as it declares. `make bench` runs them all."""

import pytest
from toy_potential import job

from forcebench.runner.cells import plan
from forcebench.systems import build_workload
from forcebench.worker.cell import run_job

QUICK = [
    cell
    for cell in plan([{"suite": "pitfalls", "min_seconds": 0, "min_samples": 1}])
    if "compile" not in cell.axes["strategy"]
    and cell.config["system"]["atoms"] == 24
    and "peer" not in cell.config["model"]
]


@pytest.mark.parametrize("cell", QUICK, ids=lambda cell: cell.name)
def test_a_trap_springs_and_its_cure_works(cell, tmp_path):
    request = job(tmp_path, system=build_workload(cell.config["system"], 0))
    keys = ("model", "strategy", "task", "min_seconds", "min_samples")
    request["config"] |= {key: cell.config[key] for key in keys}
    record = run_job(request)
    assert cell.declared.required.covers(record["status"], record["reason"]), record["reason"]
