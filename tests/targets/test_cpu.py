import platform
import subprocess
import sys

import pytest
import torch

from forcebench.runner.cells import plan
from forcebench.runner.interpreters import worker_environment
from forcebench.targets import Usage
from forcebench.targets.cpu import Cpu


def test_memory_has_the_known_answer():
    older, kept = [torch.empty(10_000)], []

    def first():
        older.clear()  # earns no credit
        kept.extend([torch.empty(250), torch.empty(500)])

    def second():
        kept.pop(0)
        torch.empty(1000)

    assert Cpu().observe(first, second) == Usage(6000, retained_bytes=2000, matmul_flops=0)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the holes are in glibc's heap")
def test_observing_a_long_step_does_not_take_the_sum_of_its_tensors():
    code = (
        "import re, torch\n"
        "from forcebench.targets.cpu import Cpu\n"
        "x = torch.ones(1_000_000)\n"
        "def work():\n"
        "    for _ in range(1000):\n"
        "        y = torch.zeros(1_000_000)\n"
        "        z = (y + x) * x\n"
        "print(Cpu().observe(work).peak_bytes)\n"
        "print(re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1])"
    )
    environment = worker_environment(sys.executable, plan([{}])[0].config, None)
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    tensor_bytes, process_kilobytes = map(int, printed.split())
    assert tensor_bytes == 16_000_000
    assert process_kilobytes < 2_500_000  # the holes alone would be 4 GB


def test_every_form_of_product_counts_once():
    a, b, out = torch.rand(5, 7), torch.rand(7, 11), torch.zeros(5, 11)

    def work():
        a @ b
        torch.mm(a, b, out=out)
        torch.addmm(b[0], a, b, out=out)
        out.addmm_(a, b)
        torch.bmm(a[None], b[None], out=out[None])
        torch.einsum("ij,jk->ik", a, b)
        torch.nn.functional.linear(a, b.T, b[0])
        a @ b[:, 0]

    assert Cpu().observe(work).matmul_flops == 7 * (2 * 5 * 7 * 11) + 2 * 5 * 7


@pytest.mark.slow
def test_inductors_buffers_and_products_are_seen():
    compiled = torch.compile(lambda a, b: (a @ b).tanh() @ b.T)
    a, b = torch.rand(100, 20), torch.rand(20, 300)
    compiled(a, b)
    usage = Cpu().observe(lambda: compiled(a, b))
    assert usage == Usage(4 * 100 * (300 + 20), 0, 2 * (2 * 100 * 20 * 300))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the instruction sets are x86's")
def test_the_instruction_set_reaches_torch_inductor_and_our_kernels():
    code = (
        "import torch\n"
        "from torch._inductor.cpu_vec_isa import pick_vec_isa\n"
        "from forcebench.kernels.build import _command, _target\n"
        "from forcebench.targets.cpu import Cpu\n"
        "print(Cpu('none').hardware()['instruction_set'], pick_vec_isa())\n"
        "print('__AVX' in _target(_command()))"
    )
    environment = worker_environment(
        sys.executable, plan([{"target.instruction_set": "none"}])[0].config, None
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == ["DEFAULT", "INVALID_VEC_ISA", "False"]
