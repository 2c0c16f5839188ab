"""Two small kernels, one for each way of vectorising, beside the same thing in plain PyTorch."""

import torch

from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula


def _messages():
    formula = Formula()
    receiver, sender = formula.index(), formula.index()
    features, weight = formula.input(2), formula.input(1)[OWN_ROW][0]
    envelope = formula.input(1, channelled=False)[OWN_ROW][0]
    formula.add(formula.output(2), receiver, features[sender] * (weight.tanh() * envelope))
    return formula.program()


def _pair_energy():
    formula = Formula()
    first, second = formula.index(), formula.index()
    positions = formula.input(3, channelled=False)
    vector = positions[second] - positions[first]
    distance = (vector @ vector + 1).sqrt()
    formula.add(formula.output(1, channelled=False), first, distance.erfc() * distance.reciprocal())
    return formula.program()


MESSAGES, PAIR_ENERGY = _messages(), _pair_energy()


def messages(features, weight, envelope, receiver, sender):
    return run(MESSAGES, [features, weight, envelope], [receiver, sender], [len(features)])[0]


def plain_messages(features, weight, envelope, receiver, sender):
    sent = features[sender] * weight.tanh() * envelope[:, :, None]
    return torch.zeros_like(features).index_add(0, receiver, sent)


def message_inputs(atoms=4, edges=7, channels=5, dtype=torch.float64):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        shapes = [(atoms, 2, channels), (edges, 1, channels), (edges, 1)]
        values = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
        return (*values, *torch.randint(atoms, (2, edges)))


def pair_energy(positions, first, second):
    return run(PAIR_ENERGY, [positions], [first, second], [len(positions)])[0]


def plain_pair_energy(positions, first, second):
    distance = ((positions[second] - positions[first]).square().sum(1, keepdim=True) + 1).sqrt()
    return torch.zeros_like(positions[:, :1]).index_add(0, first, distance.erfc() / distance)


def pair_inputs(atoms=5, edges=37, dtype=torch.float64):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        positions = torch.rand(atoms, 3, dtype=dtype, requires_grad=True)
        return (positions, *torch.randint(atoms, (2, edges)))


def through_second_order(function, inputs):
    """The value, its gradients, and the gradients of their squares."""
    leaves = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
    value = function(*inputs)
    first = torch.autograd.grad(value.sin().sum(), leaves, create_graph=True)
    second = torch.autograd.grad(sum(x.square().sum() for x in first), leaves)
    return [value, *first, *second]


def assert_same_through_second_order(native, plain, inputs):
    tolerance = 1e-12 if inputs[0].dtype == torch.float64 else 1e-4
    both = (through_second_order(function, inputs) for function in (native, plain))
    for found, expected in zip(*both, strict=True):
        scale = expected.detach().abs().max().item() if expected.numel() else 0.0
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * scale)
