import pytest
import torch
from toy_potential import job, small_preset, target_config

from forcebench.cli import main
from forcebench.records import read_records
from forcebench.targets.cuda import Cuda
from forcebench.worker.cell import run_job


def test_without_a_gpu_the_cell_is_unavailable(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(["run", "target=cuda", f"out={tmp_path}"]) == 0
    (record,) = read_records(tmp_path)
    assert (record["status"], record["seconds"]) == ("unavailable", [])
    assert "CUDA" in record["reason"]
    assert "CUDA" in capsys.readouterr().out


def measured(folder, task, strategy="custom_op", **keys):
    cell = job(folder, task, task_keys={"steps": 4} if task in ("md", "train_loop") else {})
    cell["config"] |= {"model": small_preset("schnet"), "strategy": {"name": strategy}}
    cell["config"]["target"] = target_config("cuda", **keys)
    return run_job(cell)


@pytest.mark.cuda
def test_memory_has_the_known_answer():
    kept = []

    def work():
        kept.append(torch.empty(256, device="cuda"))
        torch.empty(1024, device="cuda")

    usage = Cuda().observe(work)
    assert (usage.peak_bytes, usage.retained_bytes) == (5120, 1024)


@pytest.mark.cuda
@pytest.mark.parametrize("strategy", ["eager", "functional", "custom_op", "custom_op_compile"])
@pytest.mark.parametrize("task", ["md", "train_loop"])
def test_loops(tmp_path, task, strategy):
    record = measured(tmp_path, task, strategy)
    assert record["status"] == "ok", record["reason"]
    assert record["recompilations"] == 0
    assert record["environment"]["hardware"]["gpu"]
    replayed = measured(tmp_path, task, strategy, graphs=True)
    assert replayed["status"] == "ok", replayed["reason"]


@pytest.mark.cuda
@pytest.mark.parametrize("strategy", ["custom_op", "compile", "custom_op_compile"])
@pytest.mark.parametrize("task", ["forces", "train"])
def test_graphs_pass_the_gate_and_count_their_pool(tmp_path, task, strategy):
    plain, replayed = (measured(tmp_path, task, strategy, graphs=on) for on in (False, True))
    assert replayed["status"] == "ok", replayed["reason"]
    assert replayed["peak_bytes"] >= plain["peak_bytes"]


@pytest.mark.cuda
def test_plain_torch_compile_gives_forces_but_cannot_train(tmp_path):
    assert measured(tmp_path, "forces", "compile_naive")["status"] == "ok"
    refusal = measured(tmp_path, "train", "compile_naive")["reason"]
    assert "double backward" in refusal or "donated buffers" in refusal  # torch has both wordings


@pytest.mark.cuda
def test_tf32_is_off_unless_asked_for_and_shows_in_the_error(tmp_path):
    rounded, exact = (measured(tmp_path, "forces", tf32=on) for on in (True, False))
    assert (rounded["environment"]["tf32"], exact["environment"]["tf32"]) == (True, False)
    assert rounded["errors"]["forces"] > 10 * exact["errors"]["forces"]
