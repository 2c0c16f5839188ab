"""The Triton kernels: interpreted and compiled anywhere, and run where there is a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ase import Atoms
from model_outputs import assert_same_outputs, batch_for, everything
from tiny_models import FAMILIES, MODELS, slow_for_dpa3, tiny_model
from tiny_structures import crystal, molecule, other_crystal
from toy_kernels import (
    assert_same_through_second_order,
    message_inputs,
    messages,
    pair_energy,
    pair_inputs,
    plain_messages,
    plain_pair_energy,
)

from forcebench import prepare
from forcebench.kernels import cpu, gpu
from forcebench.kernels.matmul import matmul

pytest.importorskip("triton")
TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("file", "selection"),
    [
        ("kernels/test_op.py", "any_channel or any_item or accurate or nan or strided"),
        ("strategies/test_custom_op.py", "equals_eager"),
    ],
)
def test_interpreted_kernels_equal_plain_torch_through_second_order(file, selection):
    command = [sys.executable, TESTS / "toys/interpreted.py", TESTS / file, "-k", selection]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def programs_of(name, monkeypatch):
    """Those of a training step on the GPU's paths, with their channel counts."""
    programs = {}

    def noted(program, items, channels, *tensors):
        programs[program.key, channels] = program, channels
        cpu.launch(program, items, channels, *tensors)

    monkeypatch.setattr(gpu, "serves", lambda tensor: True)
    monkeypatch.setattr(gpu, "launch", noted)
    model = tiny_model("mace_density" if name == "mace" else name)
    forces = prepare(model, "custom_op")(batch_for(model, crystal()))["forces"]
    forces.square().sum().backward()
    return programs.values()


@pytest.mark.parametrize(
    ("capability", "real_bytes"),
    [(80, 4), (90, 4), *(pytest.param(sm, 8, marks=pytest.mark.slow) for sm in (80, 90))],
)
@pytest.mark.parametrize("name", slow_for_dpa3(FAMILIES))
def test_kernels_compile_for_both_architectures(name, capability, real_bytes, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    types = {"index": "*i64", "limit": "i32", "items": "i32"}
    programs = programs_of(name, monkeypatch)
    assert programs
    for program, channels in programs:
        kernel = gpu.Kernel(program, real_bytes, channels)
        signature = {
            argument: types.get(argument.rstrip("0123456789"), f"*fp{8 * real_bytes}")
            for argument in kernel.function.arg_names
        }
        aligned = {
            (n,): [["tt.divisibility", 16]]
            for n, kind in enumerate(signature.values())
            if "*" in kind
        }
        built = triton.compile(
            ASTSource(kernel.function, signature, attrs=aligned),
            GPUTarget("cuda", capability, 32),
            {"num_warps": kernel.tile.warps, **gpu.OPTIONS},
        )
        assert f".target sm_{capability}" in built.asm["ptx"]
        assert built.asm["cubin"]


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
    assert "outside its tensor" in done.stdout + done.stderr
