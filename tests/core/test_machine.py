import sys

import pytest

from forcebench.core import machine

# nvidia-smi numbers the cards by their place on the bus.
NVIDIA_SMI = """
import os, sys
cards = os.environ["CARDS"].split(",")
chosen = [cards[int(word[5:])] for word in sys.argv if word.startswith("--id=")]
print("\\n".join(chosen or cards))
"""
# CUDA puts the fastest first, which here is the last, and then keeps the visible ones.
TORCH = """
import os
class cuda:
    def get_device_name(device):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
        return os.environ["CARDS"].split(",")[::-1][int(visible[device])]
"""


@pytest.mark.parametrize(
    ("cards", "visible", "label"),
    [
        ("Quadro P400,NVIDIA A100", None, "-nvidia-a100"),
        ("Quadro P400,NVIDIA A100", "0", "-nvidia-a100"),
        ("Quadro P400,NVIDIA A100", "1,0", "-quadro-p400"),
        ("NVIDIA A100,NVIDIA A100", "5", "-nvidia-a100"),  # a job sees only its own cards
        ("NVIDIA A100", "", ""),
    ],
)
def test_the_label_names_the_card_that_cuda_uses(cards, visible, label, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!{sys.executable}{NVIDIA_SMI}")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "torch.py").write_text(TORCH)
    for name, value in {"PATH": tmp_path, "PYTHONPATH": tmp_path, "CARDS": cards}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert machine.gpu_label.__wrapped__() == label


def test_processors_of_one_name_differ_in_generation_or_instructions(monkeypatch):
    def processor(family, flags):
        table = f"cpu family\t: {family}\nmodel name\t: AMD EPYC\nflags\t: {flags}\n"
        with monkeypatch.context() as patch:
            patch.setattr("pathlib.Path.exists", lambda _: True)
            patch.setattr("pathlib.Path.read_text", lambda _: table)
            return machine.processor()

    assert processor(25, "avx2") == processor(25, "avx2 ibrs")
    assert len({processor(25, "avx2"), processor(26, "avx2"), processor(25, "avx2 avx512f")}) == 3
