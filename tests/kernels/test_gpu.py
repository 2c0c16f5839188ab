"""The Triton kernels: interpreted and compiled anywhere, and run where there is a GPU."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest
import torch
from ase import Atoms
from model_outputs import assert_same_outputs, batch_for, everything
from tiny_models import FAMILIES, MODELS, tiny_model
from tiny_structures import crystal, molecule, other_crystal
from toy_kernels import (
    MESSAGES,
    assert_same_through_second_order,
    message_inputs,
    messages,
    pair_energy,
    pair_inputs,
    plain_messages,
    plain_pair_energy,
)

from devtools.binaries import compiled
from forcebench import prepare
from forcebench.kernels import gpu
from forcebench.kernels.matmul import matmul
from forcebench.kernels.program import derivative
from forcebench.kernels.tiles import tile_for
from forcebench.kernels.triton_build import compile_kernel
from forcebench.kernels.triton_source import Variant
from forcebench.models.layers.pairs import PairVectors
from forcebench.strategies.custom_op import CustomOp

pytest.importorskip("triton")
TESTS = Path(__file__).parents[1]
SLOW, SMALLEST = pytest.mark.slow, "gauss or mace_density or two_sided or pme"


@pytest.mark.parametrize(
    ("file", "selection"),
    [
        ("kernels/interpreted_schedules.py", "test"),
        ("kernels/test_op.py", "any_channel or any_item or accurate or nan or strided"),
        ("strategies/test_custom_op.py", f"equals_eager and ({SMALLEST})"),
        ("kernels/interpreted_tables.py", "schnet or deepmd"),
        ("models/test_so2.py", "three and axes"),
        pytest.param("models/test_so2.py", "not (three and axes)", marks=SLOW),
        pytest.param(
            "strategies/test_custom_op.py", f"equals_eager and not ({SMALLEST})", marks=SLOW
        ),
        pytest.param("kernels/interpreted_tables.py", "mace or tensornet", marks=SLOW),
    ],
)
def test_interpreted_kernels_equal_plain_torch_through_second_order(file, selection):
    command = [sys.executable, TESTS / "toys/interpreted.py", TESTS / file, "-k", selection]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def launches_of(name, dtype, monkeypatch):
    """Those of a training step on the GPU's paths, with the default tiles."""
    launches = {}

    def noted(kernel, items, inputs, guides, outputs):
        launches.update({x.function: x for x in kernel.launches(items, inputs, guides, outputs)})
        for y in outputs:
            y.fill_(1)

    monkeypatch.setattr(gpu, "serves", lambda tensor: True)
    monkeypatch.setattr(gpu.Kernel, "__call__", noted)
    model = tiny_model("mace_density" if name == "mace" else name).to(dtype)
    forces = prepare(model, "custom_op")(batch_for(model, crystal()).to(dtype))["forces"]
    forces.square().sum().backward()
    return launches.values()


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [
        (90, torch.float32),
        pytest.param(80, torch.float32, marks=SLOW),
        *(pytest.param(sm, torch.float64, marks=SLOW) for sm in (80, 90)),
    ],
)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[SLOW] * (x in ("dpa3", "tensornet"))) for x in FAMILIES]
)
def test_kernels_compile_for_both_architectures(name, capability, dtype, monkeypatch):
    binaries = [compiled(launch, capability) for launch in launches_of(name, dtype, monkeypatch)]
    assert len({binary.name for binary in binaries}) > 2
    assert not [binary for binary in binaries if binary.spilled_bytes or binary.asserts]
    assert any(binary.atomics for binary in binaries) == (name == "pme")  # onto its mesh


@pytest.mark.parametrize("capability", [80, 90])
def test_wide_offsets_compile(capability):
    *values, receiver, sender = message_inputs(channels=256, dtype=torch.float32)
    program = derivative(MESSAGES, (0, 1, 2), (0,))
    inputs, outputs = [*values, values[0]], values
    guides = gpu.guides(program, inputs, [receiver, sender], [len(y) for y in outputs])
    kernel = gpu.Kernel(program, Variant(4, 256, wide=True), tile_for(program, 4, 256))
    passes, _ = kernel.launches(len(sender), inputs, guides, outputs)
    assert not compiled(passes, capability).spilled_bytes


def test_a_dry_run_compiles_in_other_processes_all_that_the_step_will_load(monkeypatch, tmp_path):
    class Springs(torch.nn.Module):
        cutoff = 3.0

        def __init__(self):
            super().__init__()
            self.stiffness, self.vectors = torch.nn.Parameter(torch.ones(())), PairVectors()

        def forward(self, batch):
            return (
                self.stiffness
                * self.vectors(batch, *batch.edges, batch.shifts).square().sum()[None]
            )

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(gpu, "serves", lambda tensor: True)
    monkeypatch.setattr(gpu, "_capability", lambda device: 90)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    strategy = CustomOp(model := Springs().double(), stress=False)
    strategy._compile_kernels(batch := batch_for(model, crystal()).ready_for(model))
    built = sorted(tmp_path.glob("*/*.cubin"))
    assert len(built) >= 3 and model.stiffness.grad is None

    loaded = []
    monkeypatch.setattr(
        gpu, "_loaded", lambda x, _: loaded.append(compile_kernel(x)) or MagicMock()
    )
    strategy(batch)["forces"].square().sum().backward()
    assert len(loaded) >= 3 and sorted(tmp_path.glob("*/*.cubin")) == built


def test_offsets_are_wide_only_where_a_tensor_needs_it(monkeypatch):
    variants = []
    monkeypatch.setattr(gpu, "kernel_for", lambda _, v, __: variants.append(v) or Mock())
    for edges in (2**24 - 1, 2**24):
        shapes = [(4, 2, 128), (edges, 1, 128), (edges, 1), (4, 2, 128)]
        *inputs, output = (torch.empty(shape, device="meta") for shape in shapes)
        indices = [torch.empty(edges, dtype=torch.int64, device="meta")] * 2
        gpu.launch(MESSAGES, edges, 128, inputs, indices, [output])
    assert [variant.wide for variant in variants] == [False, True]


def on_gpu(tensors):
    return [x.detach().cuda().requires_grad_(x.requires_grad) for x in tensors]


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("channels", "edges"), [(1, 0), (5, 1), (37, 37), (132, 20_000)])
def test_toy_kernels_on_a_gpu(channels, edges, dtype):
    inputs = message_inputs(50, edges, channels, dtype)
    assert_same_through_second_order(messages, plain_messages, on_gpu(inputs))
    inputs = pair_inputs(50, edges, dtype)
    assert_same_through_second_order(pair_energy, plain_pair_energy, on_gpu(inputs))


@pytest.mark.cuda
def test_a_batch_of_tall_products_on_a_gpu():
    shapes = [(3, 2000, 5), (3, 5, 7), (3, 7)]
    inputs = on_gpu(torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in shapes)
    assert_same_through_second_order(matmul, lambda a, b, bias: a @ b + bias[:, None], inputs)


@pytest.mark.cuda
@pytest.mark.parametrize("name", MODELS)
def test_models_on_a_gpu_equal_eager_on_the_cpu(name):
    model, fast = tiny_model(name), prepare(tiny_model(name).cuda(), "custom_op", stress=True)
    for atoms in ([molecule(), crystal(), Atoms("C"), other_crystal()], Atoms("O")):
        batch = batch_for(model, atoms)
        expected = everything(prepare(model, "eager", stress=True), batch)
        assert_same_outputs(everything(fast, batch.to("cuda")), expected)


@pytest.mark.cuda
def test_an_index_outside_its_tensor_stops_the_gpu():
    """In a process of its own, because the device is of no more use afterwards."""
    code = (
        "from toy_kernels import message_inputs, messages\n"
        "*others, sender = (x.cuda() for x in message_inputs())\n"
        "sender[3] = 4\n"
        "messages(*others, sender).cpu()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=TESTS / "toys", capture_output=True, text=True
    )
    assert done.returncode
    assert "out of bounds" in done.stdout + done.stderr
