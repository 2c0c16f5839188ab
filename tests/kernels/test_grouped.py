import pytest
import torch
from torch.autograd import gradgradcheck
from toy_kernels import assert_same_through_second_order

from forcebench.kernels.grouped import by_group, into_groups


def operands(group):
    generator = torch.Generator().manual_seed(0)
    x, matrices = (
        torch.randn(shape, dtype=torch.float64, generator=generator, requires_grad=True)
        for shape in ((len(group), 2, 3), (4, 3, 5))
    )
    return x, matrices, torch.tensor(group)


@pytest.mark.parametrize("group", [[0, 0, 1, 3], [2, 0, 2], [1]])
def test_equals_a_copy_of_the_matrix_for_each_block(group):
    assert_same_through_second_order(by_group, lambda x, m, g: x @ m[g], operands(group))


def test_the_components_of_rows_are_multiplied_in_their_own_layout():
    x, matrices, group = operands([0, 1, 1, 1])
    x = x.detach().transpose(0, 1).contiguous().transpose(0, 1).requires_grad_()
    assert by_group(x, matrices, group).transpose(0, 1).is_contiguous()
    assert_same_through_second_order(by_group, lambda x, m, g: x @ m[g], (x, matrices, group))
    torch.library.opcheck(torch.ops.forcebench.by_group.default, (x, matrices, group))


def test_opcheck_and_gradgradcheck():
    x, matrices, group = operands([0, 2, 2])
    y = by_group(x, matrices, group).detach().requires_grad_()
    for name, call, arguments in (
        ("by_group", by_group, (x, matrices, group)),
        ("into_groups", into_groups, (x, y, group, 4)),
    ):
        torch.library.opcheck(getattr(torch.ops.forcebench, name).default, arguments)
        assert gradgradcheck(call, arguments)


def test_a_block_without_a_group_is_refused():
    x, matrices, group = operands([0, 1, 2])
    with pytest.raises(ValueError, match="needs one group"):
        by_group(x, matrices, group[:2])
