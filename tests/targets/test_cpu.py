import pytest
import torch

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
