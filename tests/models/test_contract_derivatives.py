"""Every model's derivatives against central differences, on a mixed batch."""

import pytest
import torch
from model_outputs import batch_for, hessian_times, random_like, relative_error
from tiny_models import MODELS, tiny_model
from tiny_structures import crystal, molecule, other_crystal

from forcebench import prepare

pytestmark = pytest.mark.parametrize("name", MODELS)

# At this step, truncation and rounding each leave about 1e-9.
STEP = 1e-5
TOLERANCE = 1e-6


def slope(function):
    with torch.no_grad():
        return (function(STEP) - function(-STEP)) / (2 * STEP)


def model_and_batch(name):
    model = tiny_model(name)
    return model, batch_for(model, [crystal(), molecule(), other_crystal()])


def test_forces_are_minus_the_slope_of_the_energy(name):
    model, batch = model_and_batch(name)
    forces = prepare(model, "eager")(batch)["forces"]
    for seed in range(3):
        direction = random_like(forces, seed)
        work = torch.zeros(3).double().index_add(0, batch.structure, (forces * direction).sum(1))
        expected = slope(lambda h, d=direction: model(batch.moved(batch.positions + h * d)))
        assert relative_error(-work, expected) < TOLERANCE


def test_stress_is_the_slope_under_strain_per_volume(name):
    model, batch = model_and_batch(name)
    stress = prepare(model, "eager", stress=True)(batch)["stress"]

    def strained_energy(i, j, h):
        deformation = torch.eye(3).double()
        deformation[i, j] += h
        return model(batch.moved(batch.positions @ deformation, batch.cell @ deformation))

    slopes = [slope(lambda h, k=k: strained_energy(k // 3, k % 3, h)) for k in range(9)]
    virials = torch.stack(slopes, 1).unflatten(1, (3, 3))
    for index, atoms in [(0, crystal()), (2, other_crystal())]:
        assert relative_error(stress[index], virials[index] / atoms.get_volume()) < TOLERANCE
    assert not stress[1].any()


def test_hessian_vector_product_is_minus_the_slope_of_the_forces(name):
    model, batch = model_and_batch(name)
    prepared, direction = prepare(model, "eager"), random_like(batch.positions)
    expected = -slope(lambda h: prepared(batch.moved(batch.positions + h * direction))["forces"])
    assert relative_error(hessian_times(model, batch, direction), expected) < TOLERANCE


def test_force_and_stress_losses_have_the_right_gradient_in_each_parameter(name):
    model, batch = model_and_batch(name)
    prepared, batch = prepare(model, "eager", stress=True), batch.indexed(model)

    def losses():
        outputs = prepared(batch)
        # Without an energy term, which would hide a missing second derivative.
        return torch.stack([outputs[key].square().sum() for key in ("forces", "stress")])

    def losses_at(parameter, value):
        original = parameter.clone()
        parameter.copy_(value)
        changed = losses()
        parameter.copy_(original)
        return changed

    values, parameters = losses(), dict(model.named_parameters())
    assert values.min() > 0
    gradients = [
        torch.autograd.grad(loss, [*parameters.values()], retain_graph=True, materialize_grads=True)
        for loss in values
    ]
    for place, (key, parameter) in enumerate(parameters.items()):
        direction = random_like(parameter)
        actual = torch.stack([(gradient[place] * direction).sum() for gradient in gradients])
        expected = slope(lambda h, p=parameter, d=direction: losses_at(p, p + h * d))
        # Some slopes are truly zero, such as a final bias's, and leave only the loss's rounding.
        limit = TOLERANCE * expected.abs() + 1e-13 / STEP * values
        assert ((actual - expected).abs() <= limit).all(), (key, actual, expected)


def test_every_parameter_matters(name):
    model, batch = model_and_batch(name)
    model(batch).sum().backward()
    unused = [key for key, p in model.named_parameters() if p.grad is None or not p.grad.any()]
    assert not unused
