"""A model's derivatives through the public interface, and how tests compare them."""

import math

import torch

from forcebench import Batch, prepare

# Two float64 routes to one number differ by about 1e-14.
ROUNDING = 1e-11


def batch_for(model, atoms, skin=0.0):
    return Batch.from_atoms(atoms, model.cutoff + skin, dtype=torch.float64)


def evaluate(model, atoms, skin=0.0):
    """Energy, forces and stress of one `ase.Atoms` or several, without a graph."""
    with torch.no_grad():
        return prepare(model, "eager", stress=True)(batch_for(model, atoms, skin))


def hessian_times(model, batch, direction):
    positions = batch.positions.clone().requires_grad_()
    forces = prepare(model, "eager")(batch.moved(positions))["forces"]
    return torch.autograd.grad(forces, positions, -direction)[0]


def random_like(tensor, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(tensor.shape, generator=generator, dtype=tensor.dtype)


def everything(fast, batch):
    """The outputs, and a loss's gradient in the positions and in all parameters, on the CPU."""
    positions = batch.positions.clone().requires_grad_()
    outputs = fast(batch.moved(positions))
    loss = sum((value * random_like(value).to(value)).sum() for value in outputs.values())
    inputs = [positions, *fast.parameters()]
    of_positions, *rest = torch.autograd.grad(loss, inputs, materialize_grads=True)
    found = outputs | {"positions": of_positions, "weights": torch.cat([g.flatten() for g in rest])}
    return {name: value.detach().cpu() for name, value in found.items()}


def relative_error(actual, expected):
    """The largest difference over the largest expected entry. NaN counts as infinite."""
    actual, expected = (torch.as_tensor(x, dtype=torch.float64) for x in (actual, expected))
    assert actual.shape == expected.shape
    difference = (actual - expected).abs().max()
    error = (difference / expected.abs().max()).item() if difference != 0 else 0.0
    return math.inf if math.isnan(error) else error


def output_errors(actual, expected):
    return {name: relative_error(actual[name], expected[name]) for name in expected}


def assert_same_outputs(actual, expected, tolerance=ROUNDING):
    errors = output_errors(actual, expected)
    assert max(errors.values()) < tolerance, errors
