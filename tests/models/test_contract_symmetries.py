"""What must not change a model's answer. `pme/test_mesh_accuracy.py` has PME's inexact cases."""

import numpy as np
import pytest
import torch
from model_outputs import ROUNDING, assert_same_outputs, evaluate, relative_error
from rearrangements import REARRANGEMENTS
from tiny_models import LOCAL_MODELS, MODELS, tiny_model
from tiny_structures import crystal, molecule, rotation, transformed

every_model = pytest.mark.parametrize("name", MODELS)
every_structure = pytest.mark.parametrize("structure", [molecule, crystal])


def assert_equivariant(model, atoms, matrix):
    outputs, turn = evaluate(model, atoms), torch.tensor(matrix)
    assert outputs["forces"].abs().max() > 1e-6
    turned = {"forces": outputs["forces"] @ turn, "stress": turn.T @ outputs["stress"] @ turn}
    assert_same_outputs(evaluate(model, transformed(atoms, matrix)), outputs | turned)


@every_model
@every_structure
def test_rotation(name, structure):
    assert_equivariant(tiny_model(name), structure(), rotation())


@pytest.mark.parametrize("name", [name for name in MODELS if name != "tensornet_so3"])
@every_structure
def test_reflection(name, structure):
    assert_equivariant(tiny_model(name), structure(), -rotation())


def test_tensornet_with_rotations_only_tells_mirror_images_apart():
    model = tiny_model("tensornet_so3")
    mirrored = evaluate(model, transformed(molecule(), -np.eye(3)))
    assert relative_error(-mirrored["forces"], evaluate(model, molecule())["forces"]) > 1e-6


@every_model
@every_structure
def test_permutation(name, structure):
    model, atoms = tiny_model(name), structure()
    order = [3, 0, *range(len(atoms) - 1, 3, -1), 2, 1]
    outputs = evaluate(model, atoms)
    expected = outputs | {"forces": outputs["forces"][order]}
    assert_same_outputs(evaluate(model, atoms[order]), expected)


@every_model
def test_atoms_may_lie_outside_the_cell(name):
    model, unwrapped = tiny_model(name), crystal()
    unwrapped.positions += [[0, 0, 0], [-1, 0, 2], [7, -5, 0], [-3, -3, -3]] @ unwrapped.cell.array
    assert_same_outputs(evaluate(model, unwrapped), evaluate(model, crystal()))


@every_model
def test_a_molecule_ignores_its_place_and_its_box(name):
    model, boxed = tiny_model(name), molecule()
    boxed.translate([-11.3, 4.1, 0.7])
    boxed.cell = [2.0, 2.5, 3.0]
    outputs = evaluate(model, boxed)
    assert_same_outputs(outputs, evaluate(model, molecule()))
    assert outputs["forces"].sum(0).abs().max() < ROUNDING * outputs["forces"].abs().max()


@pytest.mark.parametrize("name", LOCAL_MODELS)
@pytest.mark.parametrize("rearrangement", REARRANGEMENTS)
def test_local_models_are_exact_under(name, rearrangement):
    assert_same_outputs(*rearrangement(tiny_model(name)))


@every_model
def test_a_batch_of_molecules_and_equal_cells_is_exact(name):
    model, rattled = tiny_model(name), crystal()[:3]
    rattled.rattle(0.1, seed=1)
    structures = [molecule()[:4], crystal(), molecule(), rattled]
    alone = [evaluate(model, atoms) for atoms in structures]
    expected = {key: torch.cat([outputs[key] for outputs in alone]) for key in alone[0]}
    assert_same_outputs(evaluate(model, structures), expected)


@pytest.mark.parametrize("name", LOCAL_MODELS)
@pytest.mark.parametrize("pbc", [(True, False, True), (False, True, False)])
def test_a_slab_or_wire_equals_a_crystal_with_vacuum(name, pbc):
    model, open_ended, padded = tiny_model(name), crystal(), crystal()
    open_ended.pbc = pbc
    padded.set_cell(padded.cell.array * np.where(pbc, 1, 5)[:, None])
    expected = evaluate(model, padded)
    expected["stress"] *= padded.get_volume() / open_ended.get_volume()
    assert_same_outputs(evaluate(model, open_ended), expected)
