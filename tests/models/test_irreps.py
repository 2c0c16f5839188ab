import torch
from toy_kernels import assert_same_through_second_order

from forcebench.models.layers.irreps import WIDE, PartProduct


def test_wide_parts_are_multiplied_in_place():
    product, generator = PartProduct([1, 3, 5]), torch.Generator().manual_seed(0)
    inputs = [
        torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()
        for shape in ((7, 9, WIDE), (3, WIDE, WIDE))
    ]
    assert_same_through_second_order(product.native, product.plain, inputs)
