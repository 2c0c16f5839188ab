import pytest
import torch
from torch.autograd import gradgradcheck
from toy_kernels import assert_same_through_second_order

from forcebench.kernels.matmul import matmul


def plain(a, b, bias):
    return a @ b if bias is None else a @ b + bias.unsqueeze(-2)


def operands(m, k, n, batch=(), dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [
        (torch.randn(*batch, *shape, dtype=dtype, generator=generator) / 4).requires_grad_()
        for shape in ((m, k), (k, n), (n,))
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    "sizes",
    [
        *((1, 1, 1), (0, 4, 5), (4, 0, 5), (13, 7, 1), (50, 25, 50), (3001, 33, 130), (9, 700, 70)),
        (19, 300, 803),  # threads share the columns, in several strips and stretches of the sum
    ],
)
def test_equals_torch(sizes, batch, dtype, three_threads):
    a, b, bias = operands(*sizes, batch, dtype)
    assert_same_through_second_order(matmul, plain, (a, b, bias))
    assert_same_through_second_order(matmul, plain, (a, b, None))


def test_any_strides():
    a, b, bias = (x.detach() for x in operands(40, 18, 22))
    for left in (a, a.T.contiguous().T, a.repeat(1, 2)[:, ::2], a[:1].expand(40, 18)):
        for right in (b, b.T.contiguous().T, b.repeat(2, 2)[::2, ::2]):
            torch.testing.assert_close(matmul(left, right, bias), plain(left, right, bias))


def test_opcheck_and_gradgradcheck():
    torch.library.opcheck(torch.ops.forcebench.matmul.default, operands(5, 3, 4))
    assert gradgradcheck(matmul, operands(5, 3, 4, batch=(2,)))


def test_operands_that_do_not_fit_are_refused():
    a, b, bias = operands(5, 3, 4)
    for arguments in ((a, b.T, None), (a, b.float(), None), (a, b, bias[:3]), (a[None], b, None)):
        with pytest.raises(ValueError, match="matmul needs"):
            matmul(*arguments)
