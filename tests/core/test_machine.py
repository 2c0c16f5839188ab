import pytest

from forcebench.core import machine


@pytest.mark.parametrize(
    ("cards", "visible", "label"),
    [
        ("NVIDIA A100\nNVIDIA A100", "5", "-nvidia-a100"),
        ("Quadro P400\nNVIDIA A100", "0", "-first-for-cuda"),
        ("NVIDIA A100", "", ""),
    ],
)
def test_the_label_names_the_card_that_cuda_uses(cards, visible, label, tmp_path, monkeypatch):
    for name, printed in (("nvidia-smi", cards), ("python", "First for CUDA")):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{printed}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    assert machine.gpu_label.__wrapped__() == label
