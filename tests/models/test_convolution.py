"""The convolution against e3nn's own tensor product, between a gather and a sum."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as draw

from forcebench.errors import InputError
from forcebench.models.equivariant import Convolution
from forcebench.models.mace.couplings import o3
from forcebench.verify.precision import default_dtype

SENDERS, RECEIVERS = torch.tensor([[0, 1, 1, 3, 2, 0, 3], [1, 0, 2, 3, 0, 2, 0]])


@draw.composite
def tensor_products(pick, blocks):
    irrep = draw.tuples(draw.integers(0, 4), draw.sampled_from([1, -1]))
    features, harmonics = (
        o3().Irreps(pick(draw.lists(draw.tuples(counts, irrep), min_size=1, max_size=blocks)))
        for counts in (draw.sampled_from([1, 2, 3, 19]), draw.sampled_from([1, 1, 2]))
    )
    possible = [
        (i, j, (channels, result))
        for i, (channels, first) in enumerate(features)
        for j, (_, second) in enumerate(harmonics)
        for result in first * second
    ]
    paths = pick(draw.lists(draw.sampled_from(possible), min_size=1, max_size=2 * blocks))
    # Equal results share a block, and nothing reaches the last.
    results = pick(draw.permutations([*dict.fromkeys(path[2] for path in paths)]))
    instructions = [
        (i, j, results.index(result), "uvu", True, pick(draw.sampled_from([1.0, 0.3])))
        for i, j, result in paths
    ]
    with default_dtype(torch.float64):
        return o3().TensorProduct(
            features,
            harmonics,
            o3().Irreps([*results, (2, "1e")]),
            instructions,
            irrep_normalization=pick(draw.sampled_from(["component", "norm", "none"])),
            path_normalization=pick(draw.sampled_from(["element", "path", "none"])),
            shared_weights=False,
        )


def through_the_third_derivative(function, product):
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64)

    shapes = (5, product.irreps_in1.dim), (7, product.irreps_in2.dim), (7, product.weight_numel)
    inputs = [random(*shape).requires_grad_() for shape in shapes]
    orders = [[function(*inputs, SENDERS, RECEIVERS)]]
    for _ in range(3):
        loss = sum((x * random(x.shape)).sum() for x in orders[-1])
        orders.append(torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True))
    return orders


def assert_equals_e3nn(product):
    def by_e3nn(x, harmonics, weights, senders, receivers):
        messages = product(x[senders], harmonics, weights)
        return messages.new_zeros(len(x), messages.shape[1]).index_add(0, receivers, messages)

    with torch.jit.optimized_execution(False):
        expected = through_the_third_derivative(by_e3nn, product)
    assert all(x.any() for x in expected[3])
    for native in (False, True):
        found = through_the_third_derivative(Convolution(product, native).double(), product)
        torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


@given(tensor_products(blocks=2))
@settings(max_examples=4, derandomize=True, deadline=None, database=None)
def test_random_irreps_and_instructions(product):
    assert_equals_e3nn(product)


@pytest.mark.slow
@given(tensor_products(blocks=3))
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
def test_many_more_of_them(product):
    assert_equals_e3nn(product)


def test_what_is_no_convolution_is_refused():
    with pytest.raises(InputError, match="shared_weights=False"):
        Convolution(o3().FullyConnectedTensorProduct("2x0e", "0e", "2x0e"))
    with pytest.raises(InputError, match="number 0 is 'uvw'"):
        Convolution(o3().FullyConnectedTensorProduct("2x0e", "0e", "2x0e", shared_weights=False))
    with pytest.raises(InputError, match="not Linear"):
        Convolution(o3().Linear("2x0e", "2x0e"))


def test_a_wrong_shape_is_named():
    product = o3().TensorProduct("2x0e", "0e", "2x0e", [(0, 0, 0, "uvu", 1)], shared_weights=False)
    x, harmonics, weights = torch.ones(5, 2), torch.ones(7, 1), torch.ones(6, 2)
    with pytest.raises(InputError, match=r"weights must have shape \(7, 2\), not \(6, 2\)"):
        Convolution(product)(x, harmonics, weights, SENDERS, RECEIVERS)
