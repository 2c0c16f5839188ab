"""Every model, strategy and task through the gate, in float64 on a skewed cell."""

import pytest
from tiny_models import FAMILIES, slow_for_dpa3
from toy_potential import job, small_preset, target_config, workload

from forcebench.worker.cell import run_job

UNCOMPILED = ["eager", "functional", "custom_op"]
COMPILED = [pytest.param(name, marks=pytest.mark.slow) for name in ("compile", "custom_op_compile")]


@pytest.mark.parametrize(
    "task", ["forces", "stress", "train", "hvp", pytest.param("hessian", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("strategy", UNCOMPILED + COMPILED)
@pytest.mark.parametrize("family", slow_for_dpa3(FAMILIES))
@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_cell_is_right_to_rounding(tmp_path, target, family, strategy, task):
    cell = job(tmp_path, task, workload("crystal", atoms=12, elements=3), dtype="float64")
    cell["config"] |= {"model": small_preset(family), "strategy": {"name": strategy}}
    cell["config"]["target"] = target_config(target)
    record = run_job(cell)
    assert record["status"] == "ok", record["reason"]
    assert max(record["errors"].values()) < 1e-9
    assert "another_atom_count" in record["checks"]
    assert record["compilations"] == ("compile" in strategy)
