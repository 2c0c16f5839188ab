"""The code that the docs show is code that runs."""

import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import ase.io
import pytest
import torch
from ase.constraints import FixAtoms
from model_outputs import assert_same_outputs, batch_for, everything
from peer_environments import require
from tiny_structures import crystal

import forcebench
from forcebench import check, prepare
from forcebench.core.installation import peer_python

ROOT = Path(__file__).parents[1]


def block_with(page, words):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if words in block)
    return block


def test_the_readme_s_training_loop_agrees_with_eager_for_200_steps():
    example = ROOT / "examples/train_on_forces.py"
    shown = block_with("README.md", "optimiser").replace('"compile"', "strategy")
    assert textwrap.indent(shown, "    ") in example.read_text()
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    first, last = re.search(r"compile +loss (\S+) to (\S+);", printed.stdout).groups()
    assert float(last) < float(first) / 5
    assert float(re.search(r"at most (\S+) over 200 steps", printed.stdout)[1]) < 1e-9
    assert re.search(r"Speed-up: \d", printed.stdout)


def test_the_readme_s_training_loop_runs_on_frames_from_a_file(tmp_path):
    example = runpy.run_path(ROOT / "examples/train_on_forces.py")
    atoms = example["alloy"](0)
    right = atoms.get_forces()
    atoms.set_constraint(FixAtoms([0]))
    ase.io.write(tmp_path / "train.extxyz", [atoms] * 2)
    batches = [ase.io.read(tmp_path / "train.extxyz", ":")]
    shown = {"forcebench": forcebench, "torch": torch, "batches": batches}
    shown["model"] = example["Potential"]()
    exec(block_with("README.md", "optimiser").replace('"compile"', '"eager"'), shown)
    torch.testing.assert_close(shown["forces"][1], torch.tensor(right))
    assert shown["model"].filter.weight.grad.any()


def test_a_model_from_our_modules_runs_on_their_kernels():
    defined = {}
    exec(block_with("docs/kernels.md", "class Mine"), defined)
    model = defined["Mine"]().double()
    batch = batch_for(model, crystal())
    assert_same_outputs(*(everything(prepare(model, way), batch) for way in ("custom_op", "eager")))
    assert check(model, "custom_op").ok


def test_the_convolution_sums_e3nn_s_messages():
    exec(block_with("docs/kernels.md", "Convolution(product"), shown := {})
    messages = shown["product"](shown["x"], shown["harmonics"], shown["weights"])
    expected = torch.stack([messages[1] + messages[2], messages[0], torch.zeros(28)])
    torch.testing.assert_close(shown["sums"], expected)


@pytest.mark.peers
def test_mace_torch_s_forces_are_zero_only_across_a_graph_break():
    require("mace_cue")
    command = [peer_python("mace_cue"), ROOT / "examples/mace_zero_forces.py"]
    printed = subprocess.run(command, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    found = re.findall(r"energy (\S+), force (\S+)", printed.stdout)
    (energy, force), compiled, broken, cured = ([float(one) for one in pair] for pair in found)
    assert abs(force) > 1e-3
    assert broken == [pytest.approx(energy, abs=2e-5), 0]
    assert compiled + cured == pytest.approx([energy, force] * 2, abs=2e-5)
