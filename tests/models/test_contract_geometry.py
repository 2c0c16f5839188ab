"""Geometries at which potentials are known to jump or give NaN."""

import numpy as np
import pytest
import torch
from ase import Atoms
from model_outputs import (
    ROUNDING,
    assert_same_outputs,
    batch_for,
    evaluate,
    hessian_times,
    random_like,
    relative_error,
)
from tiny_models import CUTOFF, LOCAL_MODELS, MODELS, tiny_model
from tiny_structures import crystal, molecule, rotation, transformed

from forcebench import prepare

every_model = pytest.mark.parametrize("name", MODELS)
local_models = pytest.mark.parametrize("name", LOCAL_MODELS)

NO_EDGES = {
    "one_atom": [Atoms("O")],
    "one_atom_in_a_box": [Atoms("O", cell=[4, 5, 6], pbc=True)],
    "distant_atoms": [Atoms("OH", [[0, 0, 0], [0, 0, 2 * CUTOFF]])],
    "one_atom_each": [Atoms("H"), Atoms("C"), Atoms("H")],
}


def two_bonds(gap):
    """Two molecules whose only pair within reach of the cutoff is `gap` apart."""
    return Atoms("HOCH", [[-0.7, 0.6, 0.1], [0, 0, 0], [gap, 0, 0], [gap + 0.8, 0.2, -0.6]])


def either_side_of_the_cutoff(model):
    inside, outside = two_bonds(CUTOFF - 1e-11), two_bonds(CUTOFF + 1e-11)
    assert [batch_for(model, atoms).edges.shape[1] for atoms in (inside, outside)] == [6, 4]
    return inside, outside


def training_gradients(model, batch):
    outputs = prepare(model, "eager", stress=True)(batch)
    loss = sum((value - random_like(value)).square().sum() for value in outputs.values())
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


@every_model
def test_energy_and_forces_do_not_jump_at_the_cutoff(name):
    model = tiny_model(name)
    inside, outside = either_side_of_the_cutoff(model)
    assert_same_outputs(evaluate(model, inside), evaluate(model, outside), 1e-8)


# The cosine envelope of TensorNet and SchNet has only one continuous derivative.
@pytest.mark.parametrize("name", [n for n in MODELS if not n.startswith(("tensornet", "schnet"))])
def test_the_hessian_does_not_jump_at_the_cutoff(name):
    model = tiny_model(name)
    batches = [batch_for(model, atoms) for atoms in either_side_of_the_cutoff(model)]
    direction = random_like(batches[0].positions)
    assert relative_error(*(hessian_times(model, batch, direction) for batch in batches)) < 1e-8


@local_models
def test_listed_pairs_beyond_the_cutoff_add_nothing(name):
    model, structures = tiny_model(name), [crystal(), molecule(), two_bonds(CUTOFF)]
    assert_same_outputs(evaluate(model, structures, skin=1.5), evaluate(model, structures))
    gradients = [training_gradients(model, batch_for(model, structures, s)) for s in (1.5, 0.0)]
    assert relative_error(*gradients) < ROUNDING


@every_model
@pytest.mark.parametrize("case", NO_EDGES)
def test_no_edges_is_finite_through_second_order(name, case):
    model = tiny_model(name)
    batch, outputs = batch_for(model, NO_EDGES[case]), evaluate(model, NO_EDGES[case])
    assert batch.edges.shape == (2, 0)
    product = hessian_times(model, batch, random_like(batch.positions))
    for value in [*outputs.values(), product, training_gradients(model, batch)]:
        assert value.isfinite().all()
    if name in LOCAL_MODELS:
        assert not (outputs["forces"].any() or outputs["stress"].any() or product.any())


@local_models
def test_a_lone_atom_adds_only_its_own_energy(name):
    model, lone = tiny_model(name), Atoms("C", [[20, 0, 0]])
    apart = evaluate(model, [lone, molecule()])
    together = evaluate(model, lone + molecule())
    assert relative_error(together["energy"][0], apart["energy"].sum()) < ROUNDING
    assert relative_error(together["forces"], apart["forces"]) < ROUNDING

    batch = batch_for(model, lone + molecule())
    product = hessian_times(model, batch, random_like(batch.positions))
    assert product.isfinite().all() and product[1:].any() and not product[0].any()
    assert training_gradients(model, batch).isfinite().all()


@every_model
def test_bonds_along_the_axes_are_like_any_others(name):
    model, turn = tiny_model(name), torch.tensor(rotation())
    star = Atoms("COHHOHH", [[0, 0, 0], *np.diag([1.2, 1.1, 1.0]), *np.diag([-1.3, -0.9, -1.15])])
    line = Atoms("OCH", [[0, 0, -1.2], [0, 0, 0], [0, 0, 1.1]])
    cubic = Atoms("CO", [[0, 0, 0], [1.1, 0, 0]], cell=[2.6, 2.4, 2.8], pbc=True)
    aligned = [star, line, cubic]
    turned = [transformed(atoms, rotation()) for atoms in aligned]
    forces = evaluate(model, aligned)["forces"]
    assert relative_error(forces @ turn, evaluate(model, turned)["forces"]) < ROUNDING

    direction = random_like(forces)
    product = hessian_times(model, batch_for(model, aligned), direction)
    expected = hessian_times(model, batch_for(model, turned), direction @ turn)
    assert relative_error(product @ turn, expected) < ROUNDING
    assert training_gradients(model, batch_for(model, aligned)).isfinite().all()


def test_deepmd_drops_no_neighbour_past_its_slots():
    model, atoms = tiny_model("deepmd", slots=(1, 1, 1)), molecule()
    outputs, backwards = evaluate(model, atoms), evaluate(model, atoms[::-1])
    assert_same_outputs(backwards, outputs | {"forces": outputs["forces"].flip(0)})
    # With one slot, a model that dropped neighbours would leave the outer hydrogen without force.
    chain = Atoms("OHHH", [[0, 0, 0], [-1.0, 0, 0], [-1.7, 0, 0], [2.5, 0, 0]])
    assert evaluate(model, chain)["forces"][3].abs().max() > 1e-9
