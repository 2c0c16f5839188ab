"""The SO(2) kernels against e3nn's Wigner matrices and complex products."""

import pytest
import torch
from e3nn import o3
from torch.utils.checkpoint import checkpoint

from forcebench.kernels.op import run
from forcebench.kernels.products import added
from forcebench.models.so2.convolution import Frames, Orders, gated, mixed, to_atoms, to_edges
from forcebench.models.so2.grid import grid_product
from forcebench.models.so2.wigner import onto_y, wigner_matrices
from forcebench.verify.precision import default_dtype

CHANNELS, ATOMS = 3, 4
AXES = torch.cat([torch.eye(3), -torch.eye(3)]).double()
SENDERS, RECEIVERS = torch.tensor([[0, 1, 2, 3, 0, 2], [1, 0, 0, 2, 3, 3]])
WIDE, NARROW = Orders(2, 2, three_products=True), Orders(1, 1)


def noise(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float64)


def rows_of(orders, m):
    return [ell * (ell + 1) + m for ell in range(abs(m), orders.max_l + 1)]


def inputs_for(orders, vectors):
    """Vectors, features, radial weights, a bias, and two layers' weights."""
    sizes = [CHANNELS * len(degrees) for degrees in orders.degrees()]
    gates = CHANNELS * orders.max_l
    first = [noise(sizes[0], gates + sizes[0]), *(noise(n, 2 * n) for n in sizes[1:])]
    second = [noise(n, n * (2 if m else 1), seed=1) for m, n in enumerate(sizes)]
    features = noise(ATOMS, (orders.max_l + 1) ** 2, CHANNELS)
    radial = noise(len(vectors), orders.max_l + 1, CHANNELS)
    given = [vectors, features, radial, noise(gates + sizes[0]), *first, *second]
    return [x.clone().requires_grad_() for x in given]


def by_kernels(orders, vectors, features, radial, bias, *weights):
    signed = [0, *(sign * m for m in range(1, orders.max_m + 1) for sign in (1, -1))]
    rows = tuple(row for m in signed for row in rows_of(orders, m))
    frames = Frames(wigner_matrices(onto_y(vectors), orders.max_l), rows)
    scaling = tuple(tuple(((ell, ell - ls[0], 0),) for ell in ls) for ls in orders.degrees())
    x = to_edges(orders, [(features, SENDERS)], frames, radial, scaling)
    x = added(gated(orders, mixed(orders, x, weights[: orders.max_m + 1], CHANNELS, bias)), x)
    x = mixed(orders, x, weights[orders.max_m + 1 :], CHANNELS)
    return to_atoms(orders, x, frames, RECEIVERS, ATOMS)


def plain(orders, vectors, features, radial, bias, *weights):
    """In frames that are completed by one fixed direction, which no edge is near."""
    y = vectors / vectors.norm(dim=1, keepdim=True)
    z = torch.linalg.cross(y.new_tensor([[1.0, 2.0, 3.0]]), y)
    z = z / z.norm(dim=1, keepdim=True)
    rotations = torch.stack([torch.linalg.cross(y, z), y, z], 1)
    points, degrees = noise(30, 3), list(range(orders.max_l + 1))
    before, after = (
        o3.spherical_harmonics(degrees, x, True) for x in (points, points @ rotations.mT)
    )
    frames = (torch.linalg.pinv(before) @ after).mT

    def linear(x, m, weight):
        weight = torch.complex(*weight.chunk(2, 1)) if m else weight
        return (x.flatten(1) @ weight).unflatten(1, (-1, CHANNELS))

    local, total = frames @ features[SENDERS], 0
    for m in range(orders.max_m + 1):
        real, imaginary = rows_of(orders, m), rows_of(orders, -m)
        x = torch.complex(local[:, real], local[:, imaginary]) if m else local[:, real]
        x = x * radial[:, m:]
        hidden = linear(x, m, weights[m])
        if not m:
            hidden = hidden + bias.view(-1, CHANNELS)
            logits, hidden = hidden.split([orders.max_l, orders.max_l + 1], 1)
            gates = torch.cat([hidden[:, :1], logits], 1).sigmoid()
        x = linear(x + hidden * gates[:, m:], m, weights[orders.max_m + 1 + m])
        total = total + frames[:, real].mT @ x.real
        total = total + (frames[:, imaginary].mT @ x.imag if m else 0)
    return torch.zeros_like(features).index_add(0, RECEIVERS, total)


def derivatives(function, inputs, order):
    found = [[function(*inputs)]]
    for step in range(order):
        loss = sum((x * noise(*x.shape, seed=step)).sum() for x in found[-1])
        found.append(torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True))
    return found


@pytest.mark.parametrize("vectors", [1.3 * AXES, noise(6, 3)], ids=["axes", "anywhere"])
@pytest.mark.parametrize(
    ("orders", "order"),
    [
        pytest.param(NARROW, 2, id="narrow"),
        pytest.param(Orders(1, 1, three_products=True), 2, id="three"),
        pytest.param(WIDE, 2, marks=pytest.mark.slow, id="wide"),
        pytest.param(Orders(3, 1), 2, marks=pytest.mark.slow, id="high"),
        pytest.param(NARROW, 3, marks=pytest.mark.slow, id="third"),
    ],
)
def test_a_convolution_has_the_derivatives_of_complex_products(orders, order, vectors):
    inputs = inputs_for(orders, vectors)
    found = derivatives(lambda *x: by_kernels(orders, *x), inputs, order)
    expected = derivatives(lambda *x: plain(orders, *x), inputs, order)
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-8)


def test_a_checkpoint_changes_no_derivative():
    inputs = inputs_for(NARROW, noise(6, 3))
    found = derivatives(
        lambda *x: checkpoint(by_kernels, NARROW, *x, use_reentrant=False), inputs, 2
    )
    torch.testing.assert_close(found, derivatives(lambda *x: plain(NARROW, *x), inputs, 2))


def test_no_factor_of_a_product_is_kept():
    def kept_shapes(function):
        shapes = {}

        def pack(x):
            shapes[x.data_ptr()] = tuple(x.shape)
            return x

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
            alive = function()
        return list(shapes.values()), alive

    inputs = inputs_for(NARROW, noise(6, 3))
    shapes, _ = kept_shapes(lambda: by_kernels(NARROW, *inputs))
    # The radial weights, one result of the first layer (the other has the gates), and the last two.
    assert shapes.count((6, 2, CHANNELS)) == 4


def test_a_factor_that_was_changed_in_place_is_kept():
    results = [noise(6, size, CHANNELS).requires_grad_() for size in (3, 2)]
    weights = [noise(6, 6).requires_grad_(), noise(3, 6)]
    factors = [x.mul_(2) for x in gated(NARROW, results)]
    mixed(NARROW, factors, weights, CHANNELS)[0].sum().backward()
    torch.testing.assert_close(weights[0].grad[:, 0], factors[0].flatten(1).sum(0))


def test_wigner_matrices_are_those_of_e3nn():
    quaternions = noise(5, 4)
    with default_dtype(torch.float64):
        unit = quaternions / quaternions.norm(dim=1, keepdim=True)
        expected = o3.Irreps("0e+1o+2e+3o").D_from_quaternion(unit)
    torch.testing.assert_close(wigner_matrices(quaternions, 3), expected)


def test_a_grid_product_equals_the_way_over_the_grid():
    there, back = noise(7, 4), noise(4, 7, seed=1)
    left, right = noise(2, 5, 4, CHANNELS)
    (found,) = run(grid_product(there, back), [left, right], [], [5])
    torch.testing.assert_close(found, back @ ((there @ left) * (there @ right)))
    assert grid_product(there * (1 + 4e-16), back).key == grid_product(there, back).key
