"""The targets that run a force graph, through the gate."""

import os

import pytest
from toy_potential import job, small_preset, target_config

from forcebench.errors import InputError
from forcebench.worker.cell import run_job

# Stands in for PopTorch. It runs the graph on the CPU, and prints as PopTorch does.
POPTORCH = """
import os
__version__ = "mock"
def ipuHardwareIsAvailable(): return "NO_IPU" not in os.environ
def ipuHardwareVersion(): return 2
class Options:
    def useIpuModel(self, emulate): assert not emulate
def inferenceModel(model, options):
    print("Graph compilation: 100%")
    return model
"""


@pytest.fixture
def poptorch(tmp_path, monkeypatch):
    (tmp_path / "poptorch.py").write_text(POPTORCH)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def measured(folder, target, task="forces", settings=(), **keys):
    cell = job(folder, task, task_keys={"steps": 60, "skin": 0.1} if task == "md" else {})
    cell["config"] |= {"model": small_preset("schnet"), "target": target_config(target, **keys)}
    cell["config"] |= dict(settings)
    return run_job(cell)


def test_schnet_runs_dynamics_on_one_static_graph(tmp_path):
    pytest.importorskip("onnxruntime")
    record = measured(tmp_path, "onnxruntime", "md", static=True)
    assert record["status"] == "ok", record["reason"]
    assert record["metrics"]["most_edges"] > record["metrics"]["fewest_edges"]
    assert (record["compilations"], record["peak_bytes"]) == (1, None)
    assert "trajectory_end" in record["checks"]
    assert not {"weight_update", "another_atom_count"} & set(record["checks"])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["aoti", "onnxruntime"])
def test_one_dynamic_graph_serves_another_atom_count(tmp_path, target):
    record = measured(tmp_path, target, "stress")
    assert record["status"] == "ok", record["reason"]
    assert "another_atom_count" in record["checks"]
    assert record["compilations"] == 1


def test_the_ipu_path_carries_the_static_graph_to_poptorch(tmp_path, poptorch):
    first, reseeded = (measured(tmp_path, "ipu", settings={"seed": seed}) for seed in (0, 1))
    assert first["status"] == "ok", first["reason"]
    assert first["environment"]["hardware"]["ipu"] == "IPU2, PopTorch mock"
    assert reseeded["status"] == "ok", "other weights got the cached graph"


def test_an_ipu_is_never_emulated(tmp_path, poptorch, monkeypatch):
    monkeypatch.setenv("NO_IPU", "1")
    record = measured(tmp_path, "ipu")
    assert (record["status"], record["seconds"]) == ("unavailable", [])
    assert "there is no IPU" in record["reason"]


def test_what_a_force_graph_cannot_do_is_said(tmp_path):
    assert "forwards only" in measured(tmp_path, "aoti", "train")["reason"]
    compiled = measured(tmp_path, "aoti", settings={"strategy": {"name": "custom_op"}})
    assert (compiled["status"], "strategy=eager" in compiled["reason"]) == ("unsupported", True)
    with pytest.raises(InputError, match="has room for 3"):
        measured(tmp_path, "aoti", static=True, neighbours=3)
